"""Every command in the README runs, and every link in the manual leads somewhere."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from edged.vision import SAMPLE
from tests.daemon import PATIENCE, Daemon, environment, wait_for
from tests.support import ROOT, program
from tests.zoo.built import FOLDER, built

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
COMMANDS = [
    line.partition("#")[0].strip() for kind, text in BLOCKS if kind == "sh" for line in text.splitlines()
]
PRINTS = {
    "edged classify photo.jpg": "espresso",
    "edged models": "ready",
    "curl --data-binary @photo.jpg http://127.0.0.1:8051/v1/classify": "espresso",
    "curl http://127.0.0.1:8051/metrics": "edged_model_info",
    "edged doctor": "reference",
    "edged bench mobilenet_v2": "PASS",
}
SERVE = "edged serve mobilenet_v2"
# `make test` is what runs this, and tests/deploy/test_package_installed.py runs those that need a board.
OTHERS = {SERVE, "make run", "make test", "sudo apt install ./edged_*.deb", "sudo edged pull mobilenet_v2"}


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    built("mobilenet_v2")
    home = tmp_path_factory.mktemp("readme")
    shutil.copy(SAMPLE, home / "photo.jpg")
    with Daemon(*shlex.split(SERVE)[2:], home=home, EDGED_MODEL_DIR=FOLDER) as daemon:
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = environment(home, EDGED_MODEL_DIR=FOLDER, EDGED_SERVER=daemon.grpc, PATH=path)

        def run(command):
            command = command.replace("127.0.0.1:8051", daemon.http)
            return subprocess.check_output(
                command, shell=True, cwd=home, env=env, text=True, timeout=PATIENCE
            )

        yield run


def test_no_command_is_left_out():
    assert set(COMMANDS) == PRINTS.keys() | OTHERS


@pytest.mark.parametrize("command", PRINTS)
def test_a_command_does_its_job(shell, command):
    program("curl", "curl")
    assert PRINTS[command] in shell(command)


def test_the_python_example_classifies(shell):
    (source,) = (text for kind, text in BLOCKS if kind == "python")
    assert shell(f"python -c {shlex.quote(source)}").startswith("espresso 0.")


def test_make_run_classifies_and_keeps_serving(tmp_path):
    if not (ROOT / ".venv/run.done").exists():
        pytest.skip("needs the environment that `make test` sets up")
    built("mobilenet_v2")
    env = environment(tmp_path, EDGED_MODEL_DIR=FOLDER, EDGED_GRPC="127.0.0.1:0", EDGED_HTTP="127.0.0.1:0")
    output = tmp_path / "output"
    with (
        output.open("wb") as file,
        subprocess.Popen(
            ["make", "run"], cwd=ROOT, env=env, stdout=file, stderr=file, process_group=0
        ) as make,
    ):
        try:
            wait_for(lambda: "Ctrl-C" in output.read_text() or make.poll() is not None)
            assert "espresso" in output.read_text() and make.poll() is None, output.read_text()
        finally:
            os.killpg(make.pid, signal.SIGTERM)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_to_pages_and_headings_that_exist(page):
    def exists(link):
        file, _, heading = link.partition("#")
        target = page.parent / (file or page.name)
        if not heading or not target.exists():
            return target.exists()
        titles = re.findall(r"(?m)^#+ (.*)", target.read_text())
        return heading in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text())
    assert [link for link in links if not exists(link)] == []
