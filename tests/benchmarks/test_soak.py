"""The soak in small, and proof that it notices what it is there to notice."""

import json
import subprocess
import sys
from dataclasses import replace
from random import Random

import pytest

from tests.daemon import PATIENCE, environment
from tests.support import ROOT, shared

pytest.importorskip("ai_edge_litert", reason="needs ai-edge-litert, which gives the right answers")

from benchmarks.soak.asks import draw
from benchmarks.soak.ledger import ABSENCE, Ledger
from benchmarks.soak.routes import WEB_ROUTES, Reply
from benchmarks.soak.subjects import SPARE, SWAPPED, Found, Question, Subject, install, subjects_in
from edged.serving.ipc.messages import Placement


@pytest.fixture(scope="module")
def asks(tmp_path_factory):
    shared("models"), shared("images")
    install(folder := tmp_path_factory.mktemp("soak"), only_tiny=True)
    subjects = subjects_in(folder, 0, dict.fromkeys(("mnist", "cifar", SPARE, SWAPPED), Placement("tflite")))
    drawn = (draw(Random(seed), subject, True) for subject in subjects for seed in range(10))
    return {ask.model: ask for ask in drawn if not ask.refusal and len(ask.questions) == 1}


def faults(ask, *replies, timeout=None, ledger=None):
    ledger = ledger or Ledger()
    for reply in replies:
        ledger.close(ledger.send("Predict", ask, timeout), reply)
    return ledger.faults


def answer(question, version=1):
    return Reply(version=version, answers=[question.answers[version - 1]])


def test_every_request_gets_its_answer_or_an_honest_status_through_kills_reloads_and_shortages(tmp_path):
    shared("models"), shared("images")
    command = [sys.executable, "-m", "benchmarks", "soak", "--requests=3000", "--rounds=1", "--only-tiny"]
    done = subprocess.run(
        command, cwd=ROOT, env=environment(tmp_path), capture_output=True, text=True, timeout=4 * PATIENCE
    )
    assert done.returncode == 0, done.stdout + done.stderr
    report = " ".join(done.stdout.split())
    assert all(
        each in report for each in ("kill 4", "no descriptors 1", "left by the caller", "HttpModelInfer")
    )


def test_the_answer_to_any_other_input_is_wrong(asks):
    for ask in asks.values():
        questions = ask.subject.questions
        assert len(questions) > 100
        assert [each for each in questions if not faults(ask, answer(each))] == ask.questions


def test_an_older_version_must_not_answer_after_a_newer(asks):
    ask = asks[SWAPPED]
    old, new = (answer(ask.questions[0], version) for version in (1, 2))
    assert not faults(ask, old, new)
    assert faults(ask, new, old) and faults(ask, replace(old, version=2))


@pytest.mark.parametrize(
    ("label", "x_min", "is_right"), [("cat", 30, True), ("dog", 30, False), ("cat", 33, False)]
)
def test_deepstacks_boxes_may_differ_only_by_their_rounding(label, x_min, is_right):
    shared("models/coco_labels.txt")
    question = Question(b"", None, [[Found(16, 0.75, [edge / 300 for edge in (30.4, 60.4, 199.6, 249.6)])]])
    found = {"label": label, "confidence": 0.75, "x_min": x_min, "y_min": 60, "x_max": 200, "y_max": 250}
    reply = WEB_ROUTES["detect"][-1].reply(200, json.dumps({"predictions": [found]}))
    subject = Subject("ssd", 1, [b""], [question], "detect")
    assert subject.is_right(question, reply.version, *reply.answers, reply.slack) == is_right


def test_a_status_needs_its_cause(asks):
    ask, ledger = asks[SPARE], Ledger()
    for code in ("INTERNAL", "UNAVAILABLE", "NOT_FOUND", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED"):
        assert faults(ask, Reply(code)) and faults(ask, Reply(code), timeout=1000)
    assert faults(replace(ask, refusal="INVALID_ARGUMENT"), answer(ask.questions[0]))
    with ledger.during(ABSENCE):
        assert not faults(ask, Reply("NOT_FOUND"), ledger=ledger)
    assert faults(ask, Reply("NOT_FOUND"), ledger=ledger)


@pytest.mark.parametrize("counted", [0, 1, 2])
def test_the_daemons_count_must_be_the_callers(asks, counted):
    ask, ledger = asks["mnist"], Ledger()
    faults(ask, answer(ask.questions[0]), ledger=ledger)
    sample = f'edged_requests_total{{model="mnist",method="Predict",code="OK"}} {counted}'
    ledger.audit(f"# TYPE edged_requests_total counter\n{sample}\n")
    assert bool(ledger.faults) == (counted != 1)
