import json
import os

import pytest

from tests.api.served import ODD_LABELS, closed_address
from tests.daemon import Daemon, edged
from tests.models import COLOURS, colour_model, picture


@pytest.fixture(autouse=True)
def _pictures(tmp_path):
    for colour in COLOURS:
        (tmp_path / f"{colour}.png").write_bytes(picture(colour, kind="PNG"))


def test_a_table_for_people(command):
    result = command("classify", "red.png", "blue.png", "--model", "colours", "--top", "2")
    assert result.exit_code == 0
    assert [line.split() for line in result.output.splitlines()] == [
        ["Image", "Score", "Label"],
        ["red.png", "98.7%", "red"],
        ["0.7%", "green"],
        ["blue.png", "98.7%", "blue"],
        ["0.7%", "red"],
    ]


def test_a_bad_file_is_reported_and_the_rest_carry_on(served, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "empty").mkdir()
    files = [tmp_path / name for name in ("none.jpg", "red.png", "notes.txt", "empty")]
    options = ("--model", "colours", "--top", 1, "--json", "--server", served.grpc)
    result = edged("classify", *files, *options, home=tmp_path)
    missing, red, notes, folder = answers = json.loads(result.stdout)
    assert [answer["image"] for answer in answers] == list(map(str, files))
    assert red["classes"] == [{"index": 0, "label": "red", "score": pytest.approx(0.9867, abs=1e-4)}]
    assert (missing["error"], folder["error"]) == (
        "No such file or directory",
        "the folder holds no picture file",
    )
    assert "expected a picture file" in notes["error"]
    assert result.stderr.splitlines() == [f"{a['image']}: {a['error']}" for a in (missing, notes, folder)]
    assert result.returncode == 1


def test_a_task_that_no_model_can_do_is_named(command):
    result = command("pose", "red.png")
    assert result.exit_code == 1
    assert result.output.startswith(
        "Error: no model can pose; `edged models NAME` says why for each of 'bare'"
    )


def test_labels_and_file_names_stay_text(command, tmp_path):
    name = os.fsdecode(b"[red]\x1b[H\n\xff.png")
    (tmp_path / "red.png").rename(tmp_path / name)
    table = command("classify", name, "--model", "odd").output
    assert all(line.isprintable() for line in table.split("\n"))
    for text in ("[bold red]stop[/] :smile:", r"\x1b[2Jwiped\x07", "猫 {0} %s", r"[red]\x1b[H\n"):
        assert text in table
    (answer,) = json.loads(command("classify", name, "--model", "odd", "--json").output)
    assert (answer["image"], [each["label"] for each in answer["classes"]]) == (name, list(ODD_LABELS))


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ((), 1, "Error: no model was named, and several can classify; name one of 'colours', 'odd'"),
        (("--model", "bare"), 1, "Error: model 'bare' cannot take pictures"),
        (("--top", "0"), 2, "Invalid value for '--top'"),
        (("--timeout", "0"), 2, "Invalid value for '--timeout'"),
        (("--timeout", "1e30"), 2, "Invalid value for '--timeout'"),
    ],
)
def test_what_is_wrong_for_every_file_is_said_once(command, options, status, message):
    result = command("classify", "red.png", "blue.png", *options)
    assert (result.exit_code, result.output.count(message)) == (status, 1)


@pytest.mark.parametrize("arguments", [("classify", "red.png"), ("predict", "x.json"), ("models",)])
def test_no_daemon(command, tmp_path, arguments):
    (tmp_path / "x.json").write_text("[1]")
    result = command(*arguments, "--server", address := closed_address())
    assert result.exit_code == 1
    assert result.output.startswith(f"Error: nothing answers at {address}; is `edged serve` running there?")


def test_the_command_does_not_crowd_out_its_own_files(command, tmp_path):
    """As with large photos on a small board, the queue holds fewer than the command sends at once."""
    model = colour_model(tmp_path / "colours.tflite", "max_batch = 1")
    (tmp_path / "large.png").write_bytes(picture("red", (1000, 1000), "PNG"))
    with Daemon(model, home=tmp_path, EDGED_MAX_QUEUE=1) as daemon:
        result = command("classify", *["large.png"] * 12, "--server", daemon.grpc)
    assert (result.exit_code, result.output.count("98.7%")) == (0, 12)
