"""Which engines, devices, threads and rewrites a model gets. Speeds are simulated, and far apart."""

import numpy as np
import pytest

from edged.graph.describe import describe
from edged.graph.reader import read_model
from edged.serving.ipc.messages import INT8, ModelSource, Placement, Stack
from edged.serving.trials.result import TrialResult, choose
from edged.serving.worker.loading import program
from tests.daemon import Daemon, edged, wait_for
from tests.graph.passes.test_int8 import uint8_network
from tests.models import save
from tests.plugins.faulty import gate, journal
from tests.serving.rig import UNSTACKED, Rig, doubler, scaler
from tests.serving.test_lanes import recurrent_graph


def places(rig, requests, key):
    """The device, or the threads, that each of these was run with."""
    assert all(sent.is_doubled() for sent in requests)
    runs = [entry for entry in journal(rig.home) if entry["event"] == "run"]
    return [entry[key] for sent in requests for entry in runs if sent.tag in entry["tags"]]


def one_by_one(rig, count, model=""):
    return [sent for _ in range(count) if not (sent := rig.send(model)).failure]


def test_a_restart_begins_with_the_best_engine_and_tries_none(tmp_path):
    options = "seconds = 0.05\n[engine_options.steady]\nseconds = 0"
    arguments = doubler(tmp_path, "m"), "--cores", 1
    settings = {"home": tmp_path, "options": options, "engines": ("faulty", "steady")}
    with Rig(*arguments, **settings) as rig:
        rig.wait_for_engines("m", "steady")
        assert list(rig.engines("m")) == ["faulty", "steady"]
    (tmp_path / "journal").unlink()
    with Rig(*arguments, **settings) as rig:
        rig.wait_for_engines("m", "steady")
        assert list(rig.engines("m")) == ["steady", "faulty"]
        assert not journal(tmp_path)  # which only `faulty` writes to


def test_an_engine_that_is_loading_says_so(tmp_path):
    (healed := tmp_path / "healed").touch()
    with Rig(doubler(tmp_path, "m"), "--cores", 1, home=tmp_path, options="on_load = 'block'") as rig:
        worker = rig.worker()
        healed.unlink()
        worker.kill()
        wait_for(lambda: rig.engines("m")["faulty"].note == "loading")
        gate(tmp_path, 0).touch()
        rig.wait_for_engines("m", "faulty")
        assert rig.engines("m")["faulty"].note == ""


def test_a_slow_device_takes_work_only_when_that_finishes_it_sooner(tmp_path):
    options = "devices = { cpu = { row_seconds = 0.03 }, gpu = { row_seconds = 0.3 } }"
    with Rig(doubler(tmp_path, "m"), "--cores", 1, home=tmp_path, options=options) as rig:
        rig.wait_for_engines("m", "faulty", "faulty on gpu")
        assert set(places(rig, one_by_one(rig, 3), "device")) == {"cpu"}
        assert set(places(rig, [rig.send() for _ in range(2)], "device")) == {"cpu"}
        crowd = places(rig, [rig.send() for _ in range(30)], "device")
        assert 1 <= crowd.count("gpu") < crowd.count("cpu")
        assert rig.metric("edged_model_info", device="gpu") == 1


def test_a_device_on_request_is_used_only_where_its_engine_is_named(tmp_path):
    models = doubler(tmp_path, "plain"), doubler(tmp_path, "named", f'{UNSTACKED}\nengines = ["faulty"]')
    options = "devices.disguised.on_request = true"
    with Rig(*models, "--cores", 1, home=tmp_path, options=options, engines=()) as rig:
        status = wait_for(lambda: rig.engines("plain").get("faulty on disguised"))
        assert "only when named" in status.note and not status.lanes
        assert places(rig, one_by_one(rig, 1, "plain"), "device") == []
        assert places(rig, one_by_one(rig, 1, "named"), "device") == ["disguised"]


def test_a_lone_request_gets_all_cores_and_a_queue_one_each_and_a_stall_ends_that(tmp_path):
    (tmp_path / "healed").touch()
    options = "row_seconds = 0.02\non_run = 'stall'"
    with Rig(doubler(tmp_path, "m"), "--cores", 4, home=tmp_path, options=options) as rig:
        status = rig.engines("m")["faulty"]
        assert (status.lanes, status.threads, status.threads_alone) == (4, 1, 4)
        assert places(rig, one_by_one(rig, 1), "threads") == [4]
        crowd = places(rig, [rig.send() for _ in range(40)], "threads")
        assert crowd.count(1) > 30

        (tmp_path / "healed").unlink()
        threads = places(rig, one_by_one(rig, 12), "threads")
        assert threads.count(4) <= 1 and threads[-1] == 1


def test_threads_that_stand_in_for_copies_are_given_up_after_a_stall(tmp_path):
    (tmp_path / "healed").touch()
    (path := tmp_path / "m.tflite").write_bytes(scaler(2, width := 3072))  # 36 MiB of weights
    path.with_suffix(".toml").write_text(UNSTACKED)
    with Rig(path, "--cores", 4, "--memory", "256M", home=tmp_path, options="on_run = 'stall'") as rig:
        assert rig.engines("m")["faulty"].threads > 1
        (tmp_path / "healed").unlink()
        with rig.traffic("m", width) as factors:
            wait_for(lambda: rig.engines("m")["faulty"].threads == 1, "single threads")
        assert factors == {2}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    home = tmp_path_factory.mktemp("choice")
    for name, toml in (("rewritten", UNSTACKED), ("as_it_is", "rewrite = false")):
        save(home / f"{name}.tflite", uint8_network(seed=0), toml)
    save(home / "unknown_to_reference.tflite", recurrent_graph())
    with Daemon(home, "--cores", 1, "--engine", "tflite", home=home) as daemon:
        yield daemon


def test_a_rewrite_is_a_candidate_unless_the_settings_forbid_it(daemon):
    wait_for(lambda: len(daemon.client.model("rewritten").engines) == 2, "both trials")
    assert [(each.rewrite, each.milliseconds > 0) for each in daemon.client.model("rewritten").engines] == [
        ("", True),
        ("int8", True),
    ]
    assert "tflite as int8" in edged("models", "rewritten", "--server", daemon.grpc, home=daemon.home).stdout
    (only,) = daemon.client.model("as_it_is").engines
    assert not only.rewrite and only.batch_sizes == [1]
    pixels = np.zeros(uint8_network(seed=0).inputs[0].shape, np.uint8)
    (answer,) = daemon.client.predict(pixels, model="rewritten").values()
    assert answer.dtype == "uint8"


def test_without_a_reference_the_status_says_unverified(daemon):
    assert daemon.client.model("unknown_to_reference").engines[0].note.startswith("unverified")
    assert "unverified" not in daemon.client.model("as_it_is").engines[0].note


def test_a_rewritten_file_is_kept_and_a_damaged_one_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGED_CACHE_DIR", str(tmp_path))
    save(copy := tmp_path / "digest.tflite", uint8_network(seed=0))
    source = ModelSource(str(copy), describe(copy).entries[0], None)
    path = program(source, rewrite=INT8).path
    content, inode = path.read_bytes(), path.stat().st_ino
    assert any(op.inputs[0].dtype == "int8" for op in read_model(path).graph.ops)
    assert program(source, rewrite=INT8).path.stat().st_ino == inode
    path.write_bytes(content[:-8] + b"damaged!")
    assert program(source, rewrite=INT8).path.read_bytes() == content


def test_nothing_is_written_beside_a_file_outside_the_cache(tmp_path):
    save(path := tmp_path / "own.tflite", uint8_network(seed=0))
    before = set(tmp_path.iterdir())
    rewritten = program(ModelSource(str(path), describe(path).entries[0], None), rewrite=INT8)
    assert any(op.inputs[0].dtype == "int8" for op in rewritten.graph.ops)
    assert rewritten.path is None and set(tmp_path.iterdir()) == before


def timed(engine, milliseconds, device="cpu"):
    return TrialResult(Placement(engine, device), stacks=(Stack(1, milliseconds / 1000, 0),))


def test_a_later_engine_must_be_clearly_faster_and_a_restart_keeps_the_choice():
    first, close, quick, gpu = timed("a", 10), timed("b", 9.5), timed("c", 8.8), timed("d", 1, "gpu")
    assert choose([first, close]) == [first]
    assert choose([first, close, quick, gpu]) == [gpu, quick]
    assert choose([quick, first, close]) == [quick]
    assert choose([tiny := timed("a", 0.02), timed("b", 0.01)]) == [tiny]
