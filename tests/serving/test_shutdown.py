"""However the front ends, it leaves no process; told to stop, it first answers what it accepted."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

from tests.daemon import PATIENCE, wait_for
from tests.plugins.faulty import journal
from tests.serving.rig import Rig, doubler


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Makes a daemon that leads a process group, as it does when a shell starts it."""
    monkeypatch.setattr(subprocess, "Popen", partial(subprocess.Popen, process_group=0))
    return partial(Rig, doubler(tmp_path, "m"), "--cores", 1, home=tmp_path)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM), (os.killpg, signal.SIGINT)],
    ids=["SIGTERM", "SIGTERM to the group", "Ctrl-C"],
)
def test_a_stop_answers_everything_accepted_and_refuses_the_rest(start, send, number):
    with start() as rig:
        worker = rig.worker()
        with rig.blocked():
            queued = [rig.enqueue() for _ in range(5)]
            send(rig.process.pid, number)
            rig.wait_for_log("stopping after 6 requests")
            assert rig.send().failure == "UNAVAILABLE: the daemon is shutting down"
            assert (rig.get("/readyz"), rig.health()) == ((503, "shutting down\n"), "NOT_SERVING")
        assert all(sent.is_doubled() for sent in queued)
        assert rig.process.wait(PATIENCE) == 0
        assert not worker.is_running()
        assert "warning" not in rig.log and "error" not in rig.log


def test_a_stop_in_full_traffic_loses_no_answer_that_was_computed(start):
    def call(_):
        sent = [rig.send()]
        while not sent[-1].failure and len(sent) < 20_000:
            sent.append(rig.send())
        return sent

    with start(options="seconds = 0.002") as rig, ThreadPoolExecutor(8) as threads:
        callers = threads.map(call, range(8))
        wait_for(lambda: rig.metric("edged_inferences_total") > 50)
        assert rig.stop() == 0
        for *answered, refused in callers:
            assert all(sent.is_doubled() for sent in answered)
            assert refused.failure.startswith("UNAVAILABLE") and not rig.runs([refused])


def test_a_worker_that_dies_during_the_drain_is_replaced(start):
    with start() as rig:
        worker = rig.worker()
        with rig.blocked() as running:
            queued = rig.enqueue()
            rig.process.terminate()
            rig.wait_for_log("stopping")
            worker.kill()
            wait_for(lambda: len(rig.runs([running])) == 2, "the retry")
            (successor,) = rig.children()
        assert queued.is_doubled()
        assert rig.process.wait(PATIENCE) == 0
        assert not successor.is_running()


def test_a_drain_has_a_limit(start):
    with start(EDGED_DRAIN_SECONDS=0.1) as rig:
        worker, stuck = rig.worker(), rig.block()
        assert rig.stop() == 0
        assert stuck.failure.startswith("UNAVAILABLE")
        assert "1 requests were cut off" in rig.log
        assert not worker.is_running()


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)], ids=["TERM", "KILL"]
)
def test_ending_in_the_middle_of_a_trial_leaves_no_process(start, number, code):
    with start(options="on_load = 'freeze'", ready=False) as rig:
        wait_for(lambda: journal(rig.home), "the trial")
        assert rig.get("/readyz") == (503, "loading models\n")
        assert "still loading" in rig.send().failure
        children = rig.children()
        assert len(children) == 2
        assert rig.stop(number) == code
        wait_for(lambda: all(map(is_gone, children)), "the children to end")
        assert "Traceback" not in rig.log


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)], ids=["TERM", "KILL"]
)
def test_a_stopped_worker_does_not_outlive_the_front(start, number, code):
    with start() as rig:
        worker = rig.worker()
        worker.suspend()
        assert rig.stop(number) == code
        wait_for(lambda: is_gone(worker), "the worker to end")
