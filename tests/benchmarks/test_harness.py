import subprocess
import sys

import pytest
from click.testing import CliRunner

from benchmarks.__main__ import main
from benchmarks.harness.report import machine, table
from benchmarks.harness.turns import alternate
from edged.board.cpu import this_cpu
from tests.support import ROOT


def test_the_list_of_benchmarks_loads_none_of_them():
    command = [sys.executable, "-X", "importtime", "-m", "benchmarks", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    listed = [line.split()[0] for line in done.stdout.partition("Benchmarks:\n")[2].splitlines()]
    assert listed == main.list_commands(None)
    assert "edged" not in done.stderr and "numpy" not in done.stderr


@pytest.mark.parametrize("name", main.list_commands(None))
def test_every_benchmark_loads(name):
    assert CliRunner().invoke(main, [name, "--help"], catch_exceptions=False).stdout.startswith("Usage:")


def test_every_other_round_runs_backwards():
    clock = iter(range(9)).__next__
    assert alternate(dict.fromkeys("abc", clock), 3) == {"a": [0, 5, 6], "b": [1, 4, 7], "c": [2, 3, 8]}


def test_a_table_keeps_its_shape_whatever_a_cell_holds():
    assert list(table(["a", "b"], [["x|y\nz"]])) == ["| a | b |", "| --- | ---: |", "| x&#124;y z |  |"]


def test_a_report_names_the_cpus_features():
    assert all(feature in machine() for feature in this_cpu().features)
