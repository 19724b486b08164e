"""One daemon for the HTTP routes, the page and the programs in clients/, and ways to post to it."""

import json

import pytest

from tests.api.guarded import fetch
from tests.daemon import Daemon
from tests.models import colour_graph, colour_model, save
from tests.vision.detectors import encoded, grid_detector, scene

TOKEN = "a-token-for-the-tests"
HOSTILE = '<img src=x onerror="document.title=1"><b>&amp;'
RED, BLUE = (100, 0, 200, 80), (300, 160, 400, 240)
SCENE = scene((400, 320), ((255, 0, 0), RED), ((0, 0, 180), BLUE))
SCENE_FILE = encoded(SCENE)
MAX_MESSAGE = 1 << 20
BOUNDARY = "0123456789abcdef"
FORM = f"multipart/form-data; boundary={BOUNDARY}"
_SETTINGS = 'normalize = "unit"\nmax_batch = 1'


@pytest.fixture(scope="session")
def web(tmp_path_factory):
    """It needs a token, and has a temperature. Its one detector calls red "person" and blue "car"."""
    home = tmp_path_factory.mktemp("web")
    colour_model(home / "all/colours.tflite", "max_batch = 1")
    save(home / "all/odd.tflite", colour_graph(), _SETTINGS, (HOSTILE, "green", "blue"))
    many = grid_detector(max_classes_per_detection=3, max_detections=16)
    save(home / "all/things.tflite", many, _SETTINGS, ("person", HOSTILE, "car"))
    (home / "all/<i>broken.tflite").write_text("<html>")
    (zone := home / "sys/class/thermal/thermal_zone0").mkdir(parents=True)
    (zone / "temp").write_text("47200")
    (token_file := home / "token").write_text(TOKEN)
    variables = {"EDGED_TOKEN_FILE": token_file, "EDGED_SYSFS": home / "sys", "EDGED_MAX_MESSAGE": "1M"}
    arguments = ("--cores", 1, "--engine", "reference")
    with Daemon(home / "all", *arguments, home=home, **variables) as daemon:
        daemon.token_file = token_file
        daemon.get = lambda path: fetch(daemon.http, path, authorization=f"Bearer {TOKEN}")
        yield daemon


def form(*parts):
    """As Python's `requests` writes one: bytes are files, named after their field."""
    body = b""
    for name, value in parts:
        is_file = isinstance(value, bytes)
        head = f'Content-Disposition: form-data; name="{name}"' + is_file * f'; filename="{name}"'
        body += f"--{BOUNDARY}\r\n{head}\r\n\r\n".encode() + (value if is_file else value.encode()) + b"\r\n"
    return body + f"--{BOUNDARY}--\r\n".encode()


def post(daemon, path, body, token=TOKEN, **headers):
    """The status and the JSON. A list is sent as a form."""
    if isinstance(body, list):
        body, headers = form(*body), headers | {"Content-Type": FORM}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    status, text = fetch(daemon.http, path, None, "POST", body, **headers)
    return status, json.loads(text)
