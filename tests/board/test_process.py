"""Giving back memory, in a process of its own."""

import subprocess
import sys

_RELEASE = """
import sqlite3
from edged.board.process import release_libraries

def resident():
    own = open("/proc/self/smaps").read().split("sqlite3")[1:]
    return sum(int(each.partition("Rss:")[2].split()[0]) for each in own)

database = sqlite3.connect(":memory:")
database.execute("create table t as select 42")
before = resident()
release_libraries()
print(before, resident(), *database.execute("select * from t").fetchone())
"""


def test_a_library_gives_back_its_pages_and_still_works():
    before, after, answer = map(int, subprocess.check_output([sys.executable, "-c", _RELEASE]).split())
    assert 0 < after < before / 4  # what the loader wrote stays
    assert answer == 42
