"""An HTTP caller who closes the connection."""

import socket

from tests.daemon import wait_for
from tests.models import colour_model, picture
from tests.serving.rig import Rig, doubler


def begin(daemon, body, length):
    host, port = daemon.http.split(":")
    connection = socket.create_connection((host, int(port)))
    head = f"POST /v1/classify HTTP/1.1\r\nHost: {host}\r\n"
    connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + body)
    return connection


def test_a_caller_who_goes_away_cancels_the_work(tmp_path):
    def cancelled():
        return rig.metric("edged_requests_total", method="HttpClassify", code="CANCELLED")

    models = colour_model(tmp_path / "colours.tflite", "max_batch = 1"), doubler(tmp_path, "double")
    photo = picture("red")
    with Rig(*models, "--cores", 1, home=tmp_path) as rig:
        with rig.blocked("double"):
            with begin(rig, photo, len(photo)):
                wait_for(rig.depth, "the request to be queued")
            wait_for(lambda: cancelled() == 1 and not rig.depth(), "the request to leave the queue")
        with begin(rig, photo[:10], len(photo)):
            rig.get("/healthz")
        wait_for(lambda: cancelled() == 2, "the upload to be given up")
        assert rig.metric("edged_inferences_total", model="colours") == 0
        assert "Traceback" not in rig.log
