from dataclasses import replace

import pytest
from click.testing import CliRunner

from benchmarks.harness import BenchmarkError
from benchmarks.matrix.cases import CASES
from benchmarks.matrix.command import main
from benchmarks.matrix.interfaces import INTERFACES
from benchmarks.matrix.timing import measure
from tests.support import shared


def test_every_interface_gets_a_cell_beside_the_floor():
    shared("models/mnist_mlp_float.tflite")
    flags = ["--case=digit", "--case=3 kB", "--engine=reference", "--seconds=0"]
    ended = CliRunner().invoke(main, flags, catch_exceptions=False)
    table = [line[2:-2].split(" | ") for line in ended.stdout.splitlines() if line.startswith("|")]
    heading, _, digit, tensor, _, _, starts, _, _, *gaps = table
    assert heading[1:] == ["floor", *(way for way in INTERFACES if way != "deepstack")]
    assert all("/" in one + other for one, other in zip(digit[1:], tensor[1:], strict=True))
    assert len(starts) == 4
    assert {gap[0] for gap in gaps} == {digit[0], tensor[0]}


def test_a_wrong_answer_stops_it():
    shared("models/mnist_mlp_float.tflite")
    with pytest.raises(BenchmarkError, match="wrongly through http"):
        list(measure([replace(CASES[0], right=("1",))], "reference", ["http"], 0))
