"""Variants in the daemon, with YOLO's fitted networks as the example."""

import io
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from edged.engines.contract import CPU, Device, Program, run
from edged.engines.registry import open_engine
from edged.serving.ipc.messages import Busy, Input, Item, Limits, Load, ModelSource, Placement, Stack
from edged.serving.models.health import EngineHealth
from edged.serving.pool.plan import Loan, plan
from edged.serving.tasks.detect import Boxes, Fitted
from edged.serving.tasks.predict import WholeOutputs
from edged.serving.trials.result import TrialResult, VariantResult
from edged.serving.worker.lane import Runners
from edged.serving.worker.pictures import Decoder
from edged.vision.decode import decode
from tests.daemon import wait_for
from tests.models import save
from tests.plugins.faulty import FaultyEngine, gate, journal
from tests.serving.rig import Rig
from tests.serving.test_updates import wait_until_ready
from tests.vision import yolos
from tests.vision.test_fitted import assert_same, photo, toy

WIDE, SQUARE, UPRIGHT = (256, 100), (200, 200), (100, 256)
YOLO = 'detector = "yolov8"\nmax_batch = 1\n'
SIDE, MIB = 256, 1 << 20


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """On `faulty` the whole network is slow, and on `steady` a variant is, whose first output is a gate."""
    home, graph = tmp_path_factory.mktemp("variants"), yolos.yolov8(SIDE, SIDE)
    save(home / "fitted.tflite", graph, YOLO + 'engines = ["faulty"]')
    save(home / "as_it_is.tflite", graph, YOLO + 'engines = ["tflite"]\nrewrite = false')
    save(home / "no_faster.tflite", graph, YOLO + 'engines = ["steady"]\nresize = "stretch"')
    options = f"on_run.'{graph.outputs[0].name}' = 'slow'\n[engine_options.steady]\nfolder = '{home}'"
    for op in graph.ops:
        if op.kind == "CONV_2D" and op.outputs[0].shape[3] == yolos.CLASSES:
            options += f"\non_run.'{op.outputs[0].name}' = 'slow'"
    with Rig(home, "--cores", 1, home=home, options=options, engines=()) as rig:
        wait_for_variants(rig, "fitted", "faulty")
        yield rig


def wait_for_variants(rig, model, engine):
    """The note on their trial, once the lanes follow it."""
    return wait_for(lambda: (status := rig.engines(model).get(engine)) and status.lanes and status.note)


def on_heads(fault):
    """Options for a fault in all graphs that do not start at the picture."""
    return "\n".join(
        f"on_load.{op.outputs[0].name} = '{fault}'" for op in yolos.yolov8().ops if op.kind == "MUL"
    )


def boxes(rig, model, size):
    return [(d.index, d.score, d.box) for d in rig.client.detect(photo(size), model=model, threshold=0.4)]


def test_a_wide_picture_gets_the_fitted_network_and_a_square_one_the_same_boxes(rig, tmp_path):
    assert rig.engines("fitted")["faulty"].note == "also as 256 × 192, 192 × 256, 256 × 256"
    exported = toy(tmp_path, "yolov8", 192, SIDE)
    search = exported.detector.search(0.4, 0, ())
    assert_same(
        boxes(rig, "fitted", WIDE), exported.as_exported(decode(photo(WIDE), exported.recipe), search)
    )
    assert_same(boxes(rig, "fitted", SQUARE), boxes(rig, "as_it_is", SQUARE))


def test_a_region_chooses_the_network_as_a_picture_of_its_size_would(rig):
    canvas, (left, top) = Image.new("RGB", (300, 400)), (30, 200)
    canvas.paste(Image.open(io.BytesIO(photo(WIDE))), (left, top))
    region = (left, top, left + WIDE[0], top + WIDE[1])
    found = rig.client.detect(canvas, model="fitted", threshold=0.4, region=region)
    moved = [(d.index, d.score, np.subtract(d.box, (left, top) * 2)) for d in found]
    assert_same(moved, boxes(rig, "fitted", WIDE))


def test_predict_is_as_it_was(rig):
    graph, pixels = (
        yolos.yolov8(SIDE, SIDE),
        np.random.RandomState(0).rand(1, SIDE, SIDE, 3).astype(np.float32),
    )
    (expected,) = run(open_engine("tflite").load(Program(lambda: graph)), [pixels])
    boxes(rig, "fitted", WIDE)
    (found,) = rig.client.predict(pixels, model="fitted").values()
    np.testing.assert_array_equal(found.numpy(), expected)


def assert_as_it_is(rig, name, folder):
    model = toy(folder, "yolov8", SIDE, SIDE)
    expected = model.as_exported(decode(photo(WIDE), model.recipe), model.detector.search(0.4, 0, ()))
    assert_same(boxes(rig, name, WIDE), expected)


def test_with_rewrite_false_or_where_they_are_no_faster_the_file_runs_as_it_is(rig, tmp_path):
    assert wait_for_variants(rig, "no_faster", "steady").startswith("not as 256 × 256: it is no faster")
    assert not rig.engines("as_it_is")["tflite"].note
    assert_as_it_is(rig, "as_it_is", tmp_path)
    before = len(journal(rig.home))
    assert_same(boxes(rig, "no_faster", SQUARE), boxes(rig, "as_it_is", SQUARE))
    assert not [entry for entry in journal(rig.home)[before:] if entry["event"] == "load"]


def test_it_serves_while_they_are_tried_and_a_restart_knows_the_outcome(tmp_path):
    path = save(tmp_path / "m.tflite", yolos.yolov8(SIDE, SIDE), YOLO)
    start = partial(Rig, path, "--cores", 1, home=tmp_path, options=on_heads("block"), ready=False)
    with start() as rig:
        wait_until_ready(rig, "m")
        assert_as_it_is(rig, "m", tmp_path)
        assert not rig.engines("m")["faulty"].note
        gate(tmp_path, 0).touch()
        note = wait_for_variants(rig, "m", "faulty")
        assert rig.log.count("runs on") == 1
    gate(tmp_path, 0).unlink()
    with start() as rig:
        assert wait_for_variants(rig, "m", "faulty") == note


@pytest.mark.parametrize("fault", ["refuse", "no_memory"])
def test_only_a_failure_that_may_pass_is_tried_again(tmp_path, fault):
    path = save(tmp_path / "m.tflite", yolos.yolov8(SIDE, SIDE), YOLO + 'resize = "stretch"')
    with Rig(path, "--cores", 1, home=tmp_path, options=on_heads(fault)) as rig:
        if fault == "no_memory":
            rig.wait_for_log("m: its variants will be tried again later")
            (tmp_path / "healed").touch()
        note = wait_for_variants(rig, "m", "faulty")
        assert (note == "not as 256 × 256: the engine refuses") == (fault == "refuse")
        assert boxes(rig, "m", WIDE)


@pytest.mark.parametrize("held", [0, 2])
def test_a_lane_holds_no_more_than_it_may_and_answers_the_same(tmp_path, held):
    model, decoder, sent = toy(tmp_path, "yolov8", SIDE, SIDE), Decoder(), []
    decoder.configure(Limits(1 << 20, 1 << 20, 1))
    source = ModelSource(str(model.path), model.entry, model.recipe, tuple(map(Fitted, model.views)))
    engine = FaultyEngine({"folder": tmp_path})
    lane = Runners(engine, Load(0, source, Placement("faulty"), (Stack(1, 1, 1),), held, 77), decoder)
    detect = Boxes(model.detector.decoding, model.detector.search(0.4, 0, ()))
    asked = [(WIDE, detect), (UPRIGHT, detect), (WIDE, detect), (WIDE, WholeOutputs(())), (SQUARE, detect)]

    def answers():
        return [lane.run([Item((Input(photo(size)),), query)], sent.append).findings for size, query in asked]

    first = answers()
    assert sent == [Busy(77)] * (3 if held else 5)
    assert answers() == first and first[0] == first[2]
    graphs = 4  # of a variant: the network, and three heads
    assert max(entry["held"] + 1 for entry in journal(tmp_path) if "held" in entry) == (
        held * graphs + 1 if held else graphs
    )
    lane.close()
    assert not engine.held


@pytest.mark.parametrize(
    ("room", "expected"), [(100, [0]), (200, [1]), (245, [3]), (470, [3]), (480, [3, 3])]
)
def test_the_plan_counts_them_before_further_copies(room, expected):
    variants = tuple(VariantResult(str(size), size * MIB) for size in (20, 100, 20))
    stacks = (Stack(1, 0.01, 100 * MIB),)
    result = TrialResult(Placement("cpu"), Device(CPU, ""), stacks=stacks, variants=variants)

    class Endpoint:
        name, source, health = "m", SimpleNamespace(variants=variants), {result: EngineHealth()}
        reading, choices = SimpleNamespace(snapshot=SimpleNamespace(size=0)), lambda _: [result]

    budget = SimpleNamespace(cores=2, for_models=room * MIB, for_pictures=0)
    model = SimpleNamespace(default=(endpoint := Endpoint()), runnable=[endpoint])
    instances = plan([model], [], budget, Loan()).instances
    assert [each.variants_held for each in instances] == expected
    assert sum(each.memory for each in instances) <= room * MIB
