"""What runs when, and with what: batches, turns, priorities and cancellation."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edged.client import RequestError
from tests.daemon import wait_for
from tests.models import COLOURS, colour_model, picture
from tests.plugins.faulty import Fault, marked
from tests.serving.rig import Rig, doubler


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """One lane, so that holding it holds everything."""
    home = tmp_path_factory.mktemp("scheduler")
    models = (
        doubler(home, "a"),
        doubler(home, "b"),
        doubler(home, "stacked", "max_batch = 4"),
        doubler(home, "patient", "max_batch = 4\nbatch_wait_ms = 10_000"),
        doubler(home, "brief", "max_batch = 4\nbatch_wait_ms = 50"),
        colour_model(home / "colours.tflite", "max_batch = 4"),
    )
    with Rig(*models, "--cores", 1, home=home, options="seconds = 0.004") as rig:
        yield rig
        assert (rig.depth(), rig.restarts()) == (0, 0)


def order(rig, requests):
    assert all(sent.is_doubled() for sent in requests)
    return [sent for run in rig.runs(requests) for sent in run]


def test_a_lone_request_is_never_seen_waiting(rig):
    sent = rig.send("stacked", Fault.BLOCK)
    depths = []
    wait_for(lambda: depths.append(rig.depth()) or rig.runs([sent]))
    rig.release(sent)
    assert sent.is_doubled()
    assert not any(depths)


def test_a_queue_runs_as_stacks_with_the_answers_of_single_runs(rig):
    assert list(rig.client.model("stacked").engines[0].batch_sizes) == [1, 4]
    with rig.blocked("stacked"):
        queued = [rig.enqueue("stacked") for _ in range(7)]
    assert all(sent.is_doubled() for sent in queued)
    assert rig.runs(queued) == [queued[:4], queued[4:]]


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        (Fault.REJECT, "INVALID_ARGUMENT: the engine rejects this input"),
        (Fault.REFUSE, "FAILED_PRECONDITION: the engine refuses"),
    ],
    ids=["bad input", "other error"],
)
def test_a_bad_member_of_a_stack_fails_alone(rig, fault, failure):
    with rig.blocked("stacked"):
        queued = [rig.enqueue("stacked", each) for each in (None, fault, None, None)]
    assert [sent.failure for sent in queued] == ["", failure, "", ""]
    assert rig.runs(queued)[0] == queued
    assert all(sent.is_doubled() for sent in queued if not sent.failure)


def test_one_members_nan_stays_out_of_the_others_answers(rig):
    with rig.blocked("stacked"):
        odd = rig.enqueue("stacked", rows=np.full((1, 4), np.nan, np.float32))
        queued = [rig.enqueue("stacked") for _ in range(3)]
    assert np.isnan(odd.values).all()
    assert all(sent.is_doubled() for sent in queued)


def test_stacked_pictures_get_their_own_labels_and_a_broken_one_fails_alone(rig):
    singles = [rig.client.classify(picture(colour), model="colours") for colour in COLOURS]
    batches = rig.metric("edged_batch_size_count", model="colours")
    with ThreadPoolExecutor(4) as threads, rig.blocked("a"):
        files = [b"not a picture", *map(picture, COLOURS)]
        broken, *good = (threads.submit(rig.client.classify, file, model="colours") for file in files)
        wait_for(lambda: rig.depth() == 4)
    assert isinstance(broken.exception(), RequestError) and broken.exception().code == "INVALID_ARGUMENT"
    for stacked, single in zip(good, singles, strict=True):
        assert stacked.result()[0].label == single[0].label
        assert stacked.result()[0].score == pytest.approx(single[0].score, rel=1e-5)
    assert rig.metric("edged_batch_size_count", model="colours") == batches + 1


def test_batch_wait_holds_requests_until_the_stack_is_full(rig):
    waiting = [rig.enqueue("patient") for _ in range(3)]
    assert rig.send("a").is_doubled()  # the lane is not held meanwhile
    assert rig.depth() == 3
    waiting.append(rig.send("patient"))
    assert all(sent.is_doubled() for sent in waiting)
    assert rig.runs(waiting) == [waiting]


def test_batch_wait_counts_rows(rig):
    waiting = rig.enqueue("patient")
    rows = rig.send("patient", rows=np.concatenate([marked(tag=tag) for tag in (1, 2, 3)]))
    waiting.call.result(timeout=9)
    assert rows.is_doubled()


def test_batch_wait_ends_with_its_window_or_well_before_a_deadline(rig):
    assert rig.send("brief").is_doubled()
    assert rig.send("patient", timeout=2).is_doubled()


def test_a_flooded_model_does_not_starve_another(rig):
    with rig.blocked("stacked"):
        flood = [rig.enqueue("a") for _ in range(30)]
        few = [rig.enqueue("b") for _ in range(2)]
    ran = order(rig, flood + few)
    assert ran.index(few[-1]) < 15
    assert [sent for sent in ran if sent in flood] == flood


def test_urgent_requests_go_first_and_equals_in_order_of_arrival(rig):
    with rig.blocked("a"):
        last, default, fifth, first, beyond = (rig.enqueue("a", priority=p) for p in (9, 0, 5, 1, 1000))
    assert order(rig, [last, default, fifth, first, beyond]) == [first, default, fifth, last, beyond]


def test_cancelled_and_expired_requests_leave_the_queue_and_never_run(rig):
    with rig.blocked("a"):
        cancelled, kept = rig.enqueue("b"), rig.enqueue("b")
        cancelled.call.cancel()
        wait_for(lambda: rig.depth() == 1)
        expired = rig.send("b", timeout=0.5)
        assert expired.failure.startswith("DEADLINE_EXCEEDED")
        wait_for(lambda: rig.depth() == 1)
    assert kept.is_doubled() and rig.send("b").is_doubled()
    assert rig.runs([cancelled, expired]) == []


def test_cancelling_a_running_request_gives_its_answer_to_nobody(rig):
    before = rig.metric("edged_requests_total", code="CANCELLED")
    running = rig.block("a")
    behind = rig.enqueue("a")
    running.call.cancel()
    wait_for(lambda: rig.metric("edged_requests_total", code="CANCELLED") > before)
    rig.release(running)
    assert behind.is_doubled()
