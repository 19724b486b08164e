import json
import re
from pathlib import Path

import pytest

from edged.engines.conformance import generate
from edged.graph.builder import Builder
from tests.api.served import closed_address
from tests.daemon import Daemon, edged
from tests.engines.models import litert
from tests.engines.test_cpu import installed_engine
from tests.models import colour_model, doubling_graph, picture, save
from tests.plugins.faulty import journal
from tests.plugins.odd import registered
from tests.support import missing_package
from tests.vision.detectors import grid_detector

ONCE = ("--threads=1", "--examples=2")


@pytest.fixture
def bench(tmp_path):
    """Runs `edged bench` on a tiny model, with `options` as the TOML of the engine `faulty`."""
    litert()  # which `faulty` stands on
    path = registered(tmp_path, tunable="tests.plugins.odd:Tunable")
    double, config = save(tmp_path / "double.tflite", doubling_graph()), tmp_path / "edged.toml"

    def run(*arguments, model=double, top="", options="", **variables):
        config.write_text(f"{top}\n[engine_options.faulty]\nfolder = '{tmp_path}'\n{options}")
        return edged(
            "bench", model, "--config", config, *arguments, home=tmp_path, PYTHONPATH=path, **variables
        )

    return run


def lines_of(ended, status=0):
    assert ended.returncode == status, ended.stdout + ended.stderr
    return json.loads(ended.stdout)


def test_a_line_for_each_engine_rewrite_thread_count_and_batch(bench, tmp_path):
    model = save(tmp_path / "bytes.tflite", generate("conv-uint8", 1).graph)
    arguments = (
        "--engine=tflite",
        "--engine=reference",
        "--threads=1",
        "--threads=2",
        "--batch=1",
        "--batch=3",
    )
    lines = lines_of(bench(*arguments, "--seconds=0.01", "--json", model=model))
    ways = [("tflite", rewrite, threads) for rewrite in ("", "int8") for threads in (1, 2)]
    expected = [(*way, batch) for way in (*ways, ("reference", "", 1)) for batch in (1, 3)]
    assert [(line["engine"], line["rewrite"], line["threads"], line["batch"]) for line in lines] == expected
    for line in lines:
        assert (line["result"], line["error"] < 0.2) == ("PASS", True)
        assert 0 < line["p50_ms"] <= line["p99_ms"]
        assert min(line["load_ms"], line["first_run_ms"], line["images_per_second"]) > 0
        assert line["memory_mib"] < 6, "a tiny model is charged for its engine's libraries"


def test_examples_are_all_run_in_constant_memory(bench, tmp_path):
    (line,) = lines_of(bench("--engine=faulty", "--threads=1", "--batch=4", "--examples=8000", "--json"))
    stacks = [each for each in journal(tmp_path) if len(each.get("tags", ())) == 4]
    assert 2000 <= len(stacks) <= 2003
    assert line["memory_mib"] < 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("on_run = 'wrong'", "differs from reference's"),
        ("on_run = 'illegal'", "SIGILL"),
    ],
)
def test_a_bad_engine_fails_and_the_others_are_still_measured(bench, options, cause):
    ended = bench("--engine=faulty", "--engine=reference", *ONCE, options=options)
    assert ended.returncode == 1
    assert re.search(rf"(?ms)^faulty .* FAIL\nreference .* PASS\nfaulty: .*{cause}", ended.stdout)


def test_a_refusal_is_no_fault_unless_the_engine_was_named(bench):
    both, refuse = "engines = ['faulty', 'reference']", "on_load = 'refuse'"
    lines = lines_of(bench(*ONCE, "--json", top=both, options=refuse))
    assert [line["result"] for line in lines] == ["SKIPPED", "PASS"]
    assert bench("--engine=faulty", "--engine=reference", *ONCE, options=refuse).returncode == 1


def test_wrong_daemon_settings_do_not_keep_engine_options_from_their_engine(bench, tmp_path):
    ended = bench("--engine=faulty", *ONCE, top="grcp = 1\ncores = 0", EDGED_MEMORY="lots", EDGED_ENGINE="x")
    assert (ended.returncode, bool(journal(tmp_path))) == (0, True)
    assert ended.stderr.startswith("Ignoring a setting: ")


def test_a_batch_that_cannot_fit_is_not_tried(bench, tmp_path):
    net, shape = Builder(), (1, 2000, 2000)
    model = save(tmp_path / "wide.tflite", net.graph(net.op("NEG", [net.input(shape)], shape)))
    (line,) = lines_of(bench("--engine=reference", "--batch=4096", *ONCE, "--json", model=model), 1)
    assert re.match(r"a batch of 4096 takes about [\d,]+ MiB", line["note"])


def test_the_profile_has_each_layer_where_the_engine_can_tell(bench, tmp_path):
    installed_engine()
    model, engines = colour_model(tmp_path / "colours.tflite"), ("cpu", "reference", "tflite")
    arguments = (*(f"--engine={name}" for name in engines), "--profile", "--seconds=0.01")
    cpu, reference, tflite = lines_of(bench(*arguments, "--json", model=model))
    assert [layer["operator"] for layer in reference["layers"]] == ["MEAN", "FULLY_CONNECTED"]
    for line in (cpu, reference):
        assert (line["layers"][-1]["name"], line["layers"][-1]["shape"]) == ("logits", [1, 3])
        assert all(layer["ms"] > 0 for layer in line["layers"])
    assert "layers" not in tflite
    text = bench(*arguments[1:], model=model).stdout
    assert re.search(r"[\d.]+% +FULLY_CONNECTED +\[1, 3\] +logits", text)
    assert "tflite: it cannot time its layers" in text


def test_tuning_shows_progress_and_has_the_daemon_try_the_model_again(bench, tmp_path):
    def findings_after_serving():
        path = registered(tmp_path, tunable="tests.plugins.odd:Tunable")
        with Daemon(tmp_path / "double.tflite", "--engine=tunable", home=tmp_path, PYTHONPATH=path):
            return set((tmp_path / "cache/findings").iterdir())

    before = findings_after_serving()
    ended = bench("--engine=tunable", "--tune", "--tune-seconds=0.01", "--batch=4", *ONCE, "--json")
    assert lines_of(ended)[0]["tuning"] == {"before_ms": 8, "after_ms": 1}
    assert re.findall(r"Tuning tunable for batch 4: (.*)", ended.stderr) == [
        "0%",
        "50%",
        "100%",
        "from 8.00 to 1.00 ms",
    ]
    assert len(findings_after_serving() - before) == 1


def test_tuning_opencl(bench):
    pytest.importorskip("pyopencl", reason="needs pyopencl: `pip install '.[opencl]'`")
    if not any(Path("/etc/OpenCL/vendors").glob("*.icd")):
        missing_package("pocl-opencl-icd")
    ended = bench("--engine=opencl", "--tune", "--tune-seconds=0.1", *ONCE, "--json")
    line = lines_of(ended)[0]
    assert (line["result"], 0 < line["tuning"]["after_ms"] <= line["tuning"]["before_ms"]) == ("PASS", True)


def test_tuning_an_engine_that_cannot_be_tuned(bench):
    ended = bench("--engine=reference", "--tune")
    assert (ended.returncode, "no engine here can tune" in ended.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((), "name a MODEL"),
        (("m", "--rate=5"), "--rate needs --server"),
        (("--server=localhost:1", "--profile"), "--profile does not go with --server"),
        (("m", "--seconds=nan"), "expected a number"),
        (("m", "--engine=tflight"), "did you mean 'tflite'"),
        (("m", "--config=gone.toml"), "gone.toml: No such file"),
        (("gone.tflite",), "no such file"),
    ],
)
def test_wrong_command_lines(command, arguments, complaint):
    result = command("bench", *arguments)
    assert result.exit_code != 0
    assert complaint in result.output


@pytest.fixture
def load(command, served):
    return lambda *arguments: command("bench", "--server", served.grpc, *arguments)


def test_a_closed_loop_sends_the_sample_photo(load, served):
    def count():
        return served.metric("edged_requests_total", model="colours", code="OK")

    before = count()
    lines = json.loads(load("colours", "--examples=40", "--batch=2", "--json").output)
    assert [(line["task"], line["in_flight"], line["answers"]) for line in lines] == [
        ("classify", 1, 20),
        ("classify", 16, 20),
    ]
    assert lines[0]["images_per_second"] == pytest.approx(40 / lines[0]["seconds"])
    assert count() - before == 41


@pytest.mark.parametrize("model", ["double", "types", "several", "words", "free", "scalar", "bare"])
def test_an_open_loop_sends_tensors_to_other_models(load, model):
    result = load(model, "--rate=100", "--seconds=0.05")
    assert result.exit_code == 0
    assert re.search(r"predict +100 +1 +5 +[\d.]+ +[\d.]+ +[\d.]+ +0 +PASS", result.output)


def test_a_detector_is_asked_to_detect(command, tmp_path):
    model = save(tmp_path / "grid.tflite", grid_detector(), 'normalize = "unit"')
    with Daemon(model, "--engine=reference", home=tmp_path) as daemon:
        result = command("bench", "--server", daemon.grpc, "--in-flight=2", "--examples=4", "--json")
    assert [(line["task"], line["answers"]) for line in json.loads(result.output)] == [("detect", 4)]


def test_what_cannot_be_sent_is_an_error_with_its_cause(load, command, tmp_path):
    (tmp_path / "red.jpg").write_bytes(picture("red"))
    (tmp_path / "text.jpg").write_text("no picture")
    assert load("colours", "--image=red.jpg", "--examples=1").exit_code == 0
    for result, cause in (
        (load("colours", "--image=text.jpg"), "expected a picture file"),
        (load("colours", "--image=gone.jpg"), "No such file"),
        (load("double", "--image=red.jpg"), "is not a picture"),
        (load("scalar", "--batch=2"), "one row at a time"),
        (load("broken"), "is not ready"),
        (command("bench", "--server", closed_address()), "nothing answers"),
    ):
        assert (result.exit_code, cause in result.output) == (1, True), result.output


def test_a_load_that_gets_no_answer_fails(load):
    result = load("large", "--in-flight=1", "--examples=3", "--timeout=0.000001", "--json")
    (line,) = json.loads(result.output)
    assert (result.exit_code, line["result"], line["p50_ms"]) == (1, "FAIL", None)
    assert line["failures"] == {"DEADLINE_EXCEEDED": 3}
