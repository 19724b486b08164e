"""How many runners a model gets, and that no request sees another's data in them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edged.graph.builder import Builder
from edged.graph.form import Graph, Tensor, constant
from edged.graph.schema import make_op
from edged.protos import v1
from tests.daemon import Daemon
from tests.models import colour_model, picture, save
from tests.plugins.faulty import journal
from tests.serving.rig import Rig, doubler

X, Y = Tensor("x", (1, 4), "float32"), Tensor("y", (1, 4), "float32")


def recurrent_graph():
    """y = x + the y before, kept in a variable tensor."""
    same, bias = constant("same", np.eye(4), "float32"), constant("bias", np.zeros(4), "float32")
    state = Tensor("state", (1, 4), "float32", variable=True)
    return Graph((make_op("RNN", (X, same, same, bias, state), (Y,)),), (X,), (Y,))


def accumulating_graph():
    """The same, with a resource variable."""

    def with_handle(ops):
        handle = Tensor("handle", (), "resource")
        return (make_op("VAR_HANDLE", (), (handle,), shared_name=b"sum"), *ops(handle))

    zeros, before = constant("zeros", np.zeros((1, 4)), "float32"), Tensor("before", (1, 4), "float32")
    setup = Graph(
        with_handle(lambda handle: [make_op("ASSIGN_VARIABLE", (handle, zeros), ())]), (), (), "setup"
    )
    ops = with_handle(
        lambda handle: [
            make_op("READ_VARIABLE", (handle,), (before,)),
            make_op("ADD", (X, before), (Y,)),
            make_op("ASSIGN_VARIABLE", (handle, Y), ()),
        ]
    )
    return Graph((make_op("CALL_ONCE", (), (), init_subgraph_index=setup), *ops), (X,), (Y,))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    home = tmp_path_factory.mktemp("lanes")
    models = (
        save(home / "recurrent.tflite", recurrent_graph()),
        save(home / "accumulating.tflite", accumulating_graph()),
        colour_model(home / "colours.tflite"),
    )
    with Daemon(*models, "--cores", 4, "--engine", "tflite", home=home) as daemon:
        yield daemon


def lanes_and_threads(daemon, name):
    (engine,) = daemon.client.model(name).engines
    return engine.lanes, engine.threads


def test_concurrent_answers_equal_serial_ones(daemon):
    def scores(file):
        classes = daemon.client.classify(file, model="colours")
        return [each.score for each in sorted(classes, key=lambda each: each.index)]

    files = [picture(tuple(colour)) for colour in np.random.default_rng(0).integers(0, 256, (200, 3))]
    with ThreadPoolExecutor(16) as threads:
        concurrent = list(threads.map(scores, files))
    np.testing.assert_allclose(concurrent, list(map(scores, files)), rtol=1e-5)


@pytest.mark.parametrize("model", ["recurrent", "accumulating"])
def test_no_request_or_row_sees_anothers_state(daemon, model):
    inputs = [np.full((1 + number % 3, 4), number, np.float32) for number in range(1, 40)]
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(lambda x: daemon.client.predict(x, model=model)["y"].numpy(), inputs)
    for x, y in zip(inputs, answers, strict=True):
        np.testing.assert_array_equal(y, x)


def test_threads_are_as_set_and_all_models_share_the_cores(tmp_path):
    models = [doubler(tmp_path, f"t{count}", f"max_batch = 1\nthreads = {count}") for count in (2, 64)]
    with Rig(doubler(tmp_path, "plain"), *models, "--cores", 4, home=tmp_path) as rig:
        assert [lanes_and_threads(rig, name) for name in ("plain", "t2", "t64")] == [(4, 1), (2, 2), (1, 4)]
        worker = rig.worker().pid
        loads = [entry for entry in journal(tmp_path) if entry["event"] == "load" and entry["pid"] == worker]
        assert sorted(entry["threads"] for entry in loads) == [1, 1, 1, 1, 2, 2, 4]

        with rig.blocked("t2"), rig.blocked("plain"), rig.blocked("plain"):
            waiting = rig.enqueue("plain")
            assert rig.depth() == 1
        assert waiting.is_doubled()

        # Narrow jobs must not keep taking the cores that a wide one is waiting for.
        with rig.blocked("plain"):
            wide = rig.enqueue("t64")
            narrow = rig.enqueue("plain")
        assert wide.is_doubled() and narrow.is_doubled()
        assert rig.runs([wide, narrow]) == [[wide], [narrow]]


def test_memory_limits_lanes_and_refuses_what_cannot_fit(tmp_path):
    heavy = doubler(tmp_path, "heavy", width=3072)  # 36 MiB of weights
    with (huge := tmp_path / "huge.tflite").open("wb") as file:
        file.truncate(200 << 20)
    net = Builder()  # a small file, but 192 MiB of activations
    spread = net.conv(net.input((1, 512, 512, 1)), np.ones((192, 1, 1, 1)), np.zeros(192))
    swelling = save(tmp_path / "swelling.tflite", net.graph(net.max_pool(spread, 8, 8)), "max_batch = 1")

    arguments = heavy, huge, swelling, "--engine", "tflite", "--cores", 4, "--memory", "256M"
    with Daemon(*arguments, home=tmp_path) as daemon:
        assert lanes_and_threads(daemon, "heavy") in [(1, 4), (2, 2)]  # a 32-bit daemon has room for two
        x = np.ones((1, 3072), np.float32)
        np.testing.assert_array_equal(daemon.client.predict(x)["y"].numpy(), 2 * x)
        for name in ("huge", "swelling"):
            status = daemon.client.model(name)
            assert status.state == v1.ModelStatus.FAILED
            assert "memory budget" in status.reason and "raise `memory`" in status.reason
