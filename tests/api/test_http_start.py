"""The HTTP server is loaded for its first caller."""

from concurrent.futures import ThreadPoolExecutor

from tests.daemon import Daemon
from tests.models import colour_model, picture


def test_grpc_callers_do_not_load_it_and_its_first_callers_are_all_answered(tmp_path):
    model = colour_model(tmp_path / "colours.tflite")
    with Daemon(model, "--engine", "reference", home=tmp_path, PYTHONPROFILEIMPORTTIME=1) as daemon:
        assert daemon.client.classify(picture("red"))
        assert "aiohttp" not in daemon.log
        with ThreadPoolExecutor(8) as callers:
            assert set(callers.map(daemon.get, ["/readyz"] * 8)) == {(200, "ready\n")}
        assert "aiohttp" in daemon.log
