from dataclasses import replace

import pytest
from click.testing import CliRunner

from benchmarks.contract import BenchmarkError
from benchmarks.matrix.__main__ import main
from benchmarks.matrix.cases import CASES
from benchmarks.matrix.interfaces import INTERFACES
from benchmarks.matrix.timing import measure
from tests.support import shared


def test_every_interface_gets_a_cell_beside_the_floor():
    shared("models/mnist_mlp_float.tflite")
    flags = ["--case=digit", "--case=3 kB", "--engine=reference", "--seconds=0", "--markdown"]
    ended = CliRunner().invoke(main, flags, catch_exceptions=False)
    table = [line.strip("| ").split(" | ") for line in ended.stdout.splitlines() if line.startswith("|")]
    heading, _, digit, tensor, _, _, starts = table
    assert heading[2:] == ["floor", *INTERFACES]
    assert all("/" in one + other for one, other in zip(digit[2:], tensor[2:], strict=True))
    assert len(starts) == 5


def test_a_wrong_answer_stops_it():
    shared("models/mnist_mlp_float.tflite")
    with pytest.raises(BenchmarkError, match="wrongly through http"):
        list(measure([replace(CASES[0], right=(1,))], "reference", ["http"], 0))
