"""Failures that pass heal by themselves, and only a model's or an engine's own faults are remembered."""

import asyncio
import logging
import os
import resource
import signal
import subprocess
import time
from contextlib import contextmanager

import psutil
import pytest

from edged.protos import v1
from edged.serving.background import cancel, keep_running
from tests.daemon import wait_for
from tests.plugins import PYTHONPATH
from tests.plugins.faulty import gate, journal
from tests.serving.rig import Rig, doubler, named_input, scaler
from tests.serving.test_updates import factor, put, serving, statuses, wait_until_ready
from tests.support import program


@contextmanager
def no_descriptors(rig):
    front = psutil.Process(rig.process.pid)
    limits = front.rlimit(resource.RLIMIT_NOFILE)
    front.rlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        yield
    finally:
        front.rlimit(resource.RLIMIT_NOFILE, limits)


def test_a_worker_and_a_new_model_come_up_once_there_are_descriptors_again(tmp_path):
    put(tmp_path / "folder/first.tflite", scaler(2))
    with serving(tmp_path) as rig:
        worker = rig.worker()
        assert factor(rig, "first") == 2  # and its connection stays
        with no_descriptors(rig):
            worker.kill()
            put(tmp_path / "folder/second.tflite", scaler(3))
            rig.wait_for_log("worker could not be started: Too many open files")
            assert "UNAVAILABLE" in (failure := rig.send("first").failure) and "open files" in failure
        wait_until_ready(rig, "first")
        wait_until_ready(rig, "second")
        assert (factor(rig, "first"), factor(rig, "second")) == (2, 3)
        assert "unloaded" not in rig.log and "quarantine" not in rig.log


def test_a_model_whose_reader_is_killed_is_read_again(tmp_path):
    # Every child waits at its start while this file is there, so that none can finish before it is killed.
    (hold := tmp_path / "hold").touch()
    wait = f"while '-P' in sys.orig_argv and os.path.exists({str(hold)!r}): time.sleep(0.01)"
    (tmp_path / "sitecustomize.py").write_text(f"import os, sys, time\n{wait}\n")
    put(tmp_path / "folder/m.tflite", scaler(2))
    with serving(tmp_path, ready=False, PYTHONPATH=f"{tmp_path}:{PYTHONPATH}") as rig:
        for child in wait_for(lambda: len(children := rig.children()) == 2 and children, "the reader"):
            child.kill()
        rig.wait_for_log("the process that read it died of SIGKILL")
        hold.unlink()
        wait_until_ready(rig, "m")
        assert factor(rig, "m") == 2 and "there is no model" not in rig.log


@pytest.mark.parametrize("fault", ["no_memory", "mute_refusal"])
def test_a_trial_that_ran_out_of_memory_is_tried_again_and_not_remembered(tmp_path, fault):
    settings = {"home": tmp_path, "options": f"on_load = '{fault}'", "ready": False}
    for will_heal in (False, True):
        with Rig(doubler(tmp_path, "m"), "--cores", 1, **settings) as rig:
            wait_for(lambda: "short of memory" in rig.client.model("m").reason, "the cause")
            assert rig.send().failure.startswith("UNAVAILABLE")
            if will_heal:
                (tmp_path / "healed").touch()
                wait_until_ready(rig, "m")
                assert rig.send().is_doubled()


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_crash_where_allocations_can_fail_is_tried_again(tmp_path, limit):
    (tmp_path / "folder").mkdir()
    with serving(tmp_path, ready=False, options="on_load = 'segfault'") as rig:
        resource.prlimit(rig.process.pid, getattr(resource, limit), (2**31 - 1, 2**31 - 1))
        put(tmp_path / "folder/m.tflite", scaler(2))
        rig.wait_for_log(f"Segmentation fault, perhaps for lack of memory under {limit}")
        (tmp_path / "healed").touch()
        wait_until_ready(rig, "m")


def test_a_later_trial_that_is_killed_is_tried_again(tmp_path):
    options = "on_load = 'block'\n[engine_options.steady]\nseconds = 0.05"
    settings = {"home": tmp_path, "options": options, "engines": ("steady", "faulty"), "ready": False}
    with Rig(doubler(tmp_path, "m"), "--cores", 1, **settings) as rig:
        os.kill(wait_for(lambda: journal(tmp_path), "the trial")[0]["pid"], signal.SIGKILL)
        gate(tmp_path, 0).touch()
        rig.wait_for_engines("m", "faulty")
        assert "m: version 1 runs on faulty; steady is slower than faulty in its trial" in rig.log


def test_pausing_the_whole_daemon_is_no_hang(tmp_path):
    with Rig(doubler(tmp_path, "m"), "--cores", 1, home=tmp_path, hang_seconds=3) as rig:
        family = [psutil.Process(rig.process.pid), rig.worker()]
        sent = rig.block()
        for process in family:
            process.suspend()
        time.sleep(4)
        rig.release(sent)
        for process in family:  # the front first, so that it finds the worker still silent
            process.resume()
            time.sleep(0.2)
        assert sent.is_doubled() and rig.restarts() == 0


def test_a_stick_that_is_unmounted_keeps_its_models_in_service(tmp_path, monkeypatch):
    (stick := tmp_path / "folder").mkdir()
    put(model := tmp_path / "m.tflite", scaler(2))
    script = f'mount -t tmpfs none "$0" && cp {model} "$0" && exec "$@"'
    inside = [program("unshare", "util-linux"), "--map-root-user", "--mount", "sh", "-c", script, stick]
    if subprocess.run([*inside, "true"]).returncode:
        pytest.skip("needs user namespaces, to mount a small disk")
    doubler(tmp_path / "disk", "clock")
    with monkeypatch.context() as patch:
        start = subprocess.Popen
        patch.setattr(subprocess, "Popen", lambda command, **more: start([*inside, *command], **more))
        rig = serving(tmp_path, tmp_path / "disk")

    def there(*command):
        enter = ["nsenter", "--target", str(rig.process.pid), "--user", "--mount", "--preserve-credentials"]
        subprocess.run([*enter, *command], check=True)

    with rig:
        there("umount", "--lazy", stick)
        (tmp_path / "disk/clock.tflite").unlink()  # which shows when the daemon has looked often enough
        wait_for(lambda: "clock" not in statuses(rig), "the deletion")
        assert factor(rig, "m") == 2
        there("mount", "-t", "tmpfs", "none", stick)
        there("cp", model, stick / "other.tflite")
        wait_for(lambda: list(statuses(rig)) == ["other"], "another stick's models")


def test_a_deleted_model_goes_while_another_models_trial_hangs(tmp_path):
    doubler(folder := tmp_path / "folder", "first")
    with serving(tmp_path, options="on_load.slow = 'hang'") as rig:
        loads = len(journal(tmp_path))
        named_input(folder, "slow")
        wait_for(lambda: len(journal(tmp_path)) > loads, "the trial to hang")
        (folder / "first.tflite").unlink()
        wait_for(lambda: "first" not in statuses(rig), "the deletion")
        assert statuses(rig)["slow"].state == v1.ModelStatus.LOADING
        (folder / "slow.tflite").unlink()
        wait_for(lambda: not statuses(rig) and len(rig.children()) == 1, "its trial to be ended")


def test_a_new_model_does_not_wait_for_a_later_trial_that_hangs(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    named_input(folder, "slow")
    settings = {"options": "on_load.slow = 'hang'", "engines": ("steady", "faulty"), "ready": False}
    with serving(tmp_path, **settings) as rig:
        wait_for(lambda: journal(tmp_path), "the trial to hang")
        put(folder / "new.tflite", scaler(3))
        wait_until_ready(rig, "new")


def test_background_work_that_fails_is_logged_and_started_again(caplog):
    async def run():
        failures, has_started = [OSError("first"), ValueError("second")], asyncio.Event()

        async def work():
            if failures:
                raise failures.pop()
            has_started.set()
            await asyncio.Event().wait()

        task = keep_running("the work", work)
        await has_started.wait()
        await cancel(task)

    with caplog.at_level(logging.ERROR):
        asyncio.run(run())
    assert [str(record.exc_info[1]) for record in caplog.records] == ["second", "first"]
