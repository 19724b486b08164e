"""The emulation itself: if it were not what it claims, every other test here would prove nothing."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from emulation import board, host, user
from emulation.calls import call
from emulation.host import EmulationError
from tests.emulated import probes


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGED_EMULATION_DIR", str(tmp_path))


def test_a_recipe_is_built_once_however_many_ask(cache):
    builds = []
    with ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(lambda recipe: host.cached("root", recipe, builds.append), "aabab"))
    assert len(builds) == len(folders) == 2


def test_a_failed_build_leaves_nothing_for_the_next(cache):
    def fail(folder):
        (folder / "half").touch()
        raise OSError("the disk is full")

    with pytest.raises(OSError, match="full"):
        host.cached("root", "a", fail)
    folder = host.cached("root", "a", lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.iterdir()] == ["whole"]


def test_a_missing_program_names_its_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(EmulationError, match="qemu-user-static"):
        host.program("qemu-arm-static")


@pytest.mark.parametrize(("cpu", "vfpv4"), [("cortex-a9", False), ("cortex-a15", True)])
def test_a_root_has_the_cpu_that_was_asked_for(root, cpu, vfpv4):
    found = call(partial(user.run, root(12), cpu=cpu), probes.cpu)
    assert (found.arm32, found.neon, found.vfpv4) == (True, True, vfpv4)


def test_a_run_changes_only_the_shared_folders(root, tmp_path):
    script = f'touch /etc/changed "{tmp_path}/kept"; echo "$0"; exit 7'
    ended = user.run(root(12), ["sh", "-c", script, "it's $HOME"], shares=[tmp_path], capture=True)
    assert (ended.returncode, ended.stdout) == (7, "it's $HOME\n")
    assert (tmp_path / "kept").exists()
    assert not (root(12) / "etc/changed").exists()


def test_a_run_that_takes_too_long_is_ended_with_its_children(root):
    # The output ends only when the last process that holds it has gone.
    with pytest.raises(EmulationError, match="within 2 s"):
        user.run(root(12), ["sh", "-c", "sleep 999 & sleep 999"], capture=True, timeout=2)


def test_a_board_gives_the_commands_output_and_status(root):
    script = "nproc; grep MemTotal /proc/meminfo >&2; exit 7"
    ended = board.boot(root(12), ["sh", "-c", script], board.Board(memory=256, cores=2), capture=True)
    cores, _, kilobytes, _ = ended.stdout.split()
    assert (ended.returncode, cores) == (7, "2")
    assert 200 < int(kilobytes) / 1024 <= 256


def test_a_counting_board_counts_instructions(root):
    counting = partial(board.boot, root(12), board=board.Board("cortex-a15", cores=1, count=True))
    assert call(counting, partial(probes.count_down, 50_000_000)) == pytest.approx(100_000_000, rel=0.01)
