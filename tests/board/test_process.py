"""Giving back memory, in a process of its own."""

import subprocess
import sys

import pytest

_RELEASE = """
import pathlib, re, sqlite3, sys
from edged.board import process

def resident():
    own = open("/proc/self/smaps").read().split("sqlite3")[1:]
    return sum(int(each.partition("Rss:")[2].split()[0]) for each in own)

database = sqlite3.connect(":memory:")
database.execute("create table t as select 42")
if sys.argv[1:]:
    shown = re.sub(*sys.argv[2:], process._SMAPS.read_text())
    process._SMAPS = pathlib.Path(sys.argv[1])
    process._SMAPS.write_text(shown)
before = resident()
process.release_libraries()
print(before, resident(), *database.execute("select * from t").fetchone())
"""


def release(*arguments):
    """The share of the library's pages that is left."""
    before, after, answer = map(
        int, subprocess.check_output([sys.executable, "-c", _RELEASE, *arguments]).split()
    )
    assert answer == 42
    return after / before


def test_a_library_gives_back_its_pages_and_still_works():
    assert 0 < release() < 0.25  # what the loader wrote stays


def test_what_the_loader_wrote_also_stays_when_it_is_in_swap(tmp_path):
    swapped = r"(?s)Anonymous: +(\d+)(.*?\nSwap:) +\d+", r"Anonymous: 0\2 \1"
    assert 0 < release(tmp_path / "smaps", *swapped) < 0.25


@pytest.mark.parametrize("emulated", [(r"Anonymous: +\d+", "Anonymous: 0"), (r"(?m)^(\w+-)", r"1\1")])
def test_nothing_is_given_back_where_an_emulator_hides_the_written_pages(tmp_path, emulated):
    assert release(tmp_path / "smaps", *emulated) > 0.9
