"""Every program in clients/, run as a user would: against an open daemon, and one with TLS and a token."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.api.guarded import guarded as guarded
from tests.api.guarded import keys as keys
from tests.api.guarded import small_daemon
from tests.api.web import SCENE
from tests.api.web import web as web
from tests.daemon import PATIENCE, environment
from tests.models import picture
from tests.support import ROOT, program

cv2 = pytest.importorskip("cv2", reason="needs OpenCV: pip install '.[dev]'")

CLIENTS = ROOT / "clients"


@pytest.fixture(scope="module", params=["open", "guarded"])
def variables(request, tmp_path_factory):
    if request.param == "open":
        with small_daemon(tmp_path_factory.mktemp("open")) as daemon:
            yield {"EDGED_SERVER": daemon.grpc, "EDGED_URL": f"http://{daemon.http}"}
    else:
        daemon, keys = map(request.getfixturevalue, ("guarded", "keys"))
        yield {
            "EDGED_SERVER": daemon.grpc.replace("127.0.0.1", "localhost"),
            "EDGED_URL": f"https://{daemon.http}",
            "EDGED_CA_FILE": keys.certificate,
            "EDGED_TOKEN_FILE": keys.token_file,
        }


@pytest.fixture
def photo(tmp_path):
    (path := tmp_path / "a photo.jpg").write_bytes(picture("blue"))
    return path


@pytest.fixture(scope="module")
def node_program(tmp_path_factory):
    """In a copy of its part of the checkout, with its packages installed."""
    copy = tmp_path_factory.mktemp("node")
    for folder in ("clients/node", "protos"):
        shutil.copytree(ROOT / folder, copy / folder)
    command = [
        program("npm", "npm"),
        "install",
        "--no-audit",
        "--no-fund",
        "--ignore-scripts",
        "--prefer-offline",
    ]
    subprocess.run(command, cwd=copy / "clients/node", check=True, timeout=PATIENCE)
    return program("node", "nodejs"), copy / "clients/node/classify.mjs"


def run(variables, *command, status=0):
    env = environment(ROOT / "build", **variables)
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def python(variables, name, *arguments, **options):
    return run(variables, sys.executable, CLIENTS / name, *arguments, **options)


def video(path, pictures):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 30, SCENE.size)
    for rgb in pictures:
        writer.write(np.ascontiguousarray(rgb[..., ::-1]))
    writer.release()
    return path


def best(output):
    return json.loads(output)["results"][0]["classes"][0]["label"]


def test_each_program_has_a_test_and_is_described():
    files = [*CLIENTS.glob("*.*"), *CLIENTS.glob("*/*.mjs")]
    for text in (ROOT / "tests/clients/test_programs.py", ROOT / "docs/clients.md"):
        assert files and [file.name for file in files if file.name not in text.read_text()] == []


def test_folder_goes_on_after_a_bad_picture(variables, tmp_path):
    expected = {f"{number}.JPG": colour for number, colour in enumerate(["red", "blue"] * 6)}
    for name, colour in expected.items():
        (tmp_path / name).write_bytes(picture(colour))
    for name in ("0 bad.png", "notes.txt"):
        (tmp_path / name).write_text("no picture")
    result = python(variables, "folder.py", tmp_path, status=1)
    assert dict(re.findall(r"(\w+\.JPG)\t0\.9\d+\t(\w+)", result.stdout)) == expected
    assert "0 bad.png" in result.stderr and "notes.txt" not in result.stderr


def test_camera_accounts_for_every_frame_and_ends_on_the_newest(variables, tmp_path):
    red, blue = (np.full((320, 400, 3), colour, np.uint8) for colour in ((255, 0, 0), (0, 0, 255)))
    output = python(variables, "camera.py", video(tmp_path / "a.avi", [red] * 9 + [blue])).stdout
    lines = re.findall(r"frame (\d+) \((\d+) skipped\): (\w+)", output)
    assert lines[-1][::2] == ("9", "blue") and all(label == "red" for *_, label in lines[:-1])
    assert sum(1 + int(skipped) for _, skipped, _ in lines) == 10


def test_camera_detects_with_a_detector(web, tmp_path):
    variables = {"EDGED_SERVER": web.grpc, "EDGED_TOKEN_FILE": web.token_file}
    output = python(variables, "camera.py", video(tmp_path / "a.avi", [np.array(SCENE)]), "things").stdout
    assert re.fullmatch(r"frame 0 \(0 skipped\): person \d+%, car \d+%\n", output)
    assert "cannot open" in python(variables, "camera.py", tmp_path / "none.avi", "things", status=1).stderr


def test_tritonclient(variables, photo):
    assert re.match(r"0\.9\d+\tblue\n", python(variables, "with_tritonclient.py", photo, "colours").stdout)


def test_node(variables, node_program, photo):
    assert re.match(r"0\.9\d+\tblue\n", run(variables, *node_program, photo).stdout)
    assert "there is no model 'other'" in run(variables, *node_program, photo, "other", status=1).stderr


def test_curl(variables, photo):
    program("curl", "curl")
    assert best(run(variables, CLIENTS / "curl.sh", photo).stdout) == "blue"
    assert "no model 'a&b'" in run(variables, CLIENTS / "curl.sh", photo, "a&b", status=22).stdout


def test_grpcurl_by_reflection(variables, photo):
    path = os.pathsep.join([os.environ["PATH"], str(ROOT / "build/grpcurl/bin")])
    if not shutil.which("grpcurl", path=path):
        pytest.skip(
            "needs grpcurl: on PATH, or `micromamba create -y -p ./build/grpcurl -c conda-forge grpcurl`"
        )
    assert best(run(variables | {"PATH": path}, CLIENTS / "grpcurl.sh", photo, "colours").stdout) == "blue"
