"""Hands queued jobs to free lanes: models in fair turns, urgent jobs first, and a queue in batches."""

import asyncio
import math
import time
from collections.abc import Sequence
from functools import partial

from edged.engines.contract import CPU
from edged.errors import CrashError, EdgedError, ResourceExhaustedError, UnavailableError
from edged.logs import repeated
from edged.serving.admission import check_deadline, check_room
from edged.serving.budget import Budget
from edged.serving.child import Channel
from edged.serving.messages import Batch, Done, Row, Task
from edged.serving.metrics import Metrics
from edged.serving.model import Endpoint
from edged.serving.pool import Pool, Slot, Worker
from edged.serving.queue import Job, Queue, Request, Urgency
from edged.settings.daemon import Settings
from edged.text import quoted

# Jobs that do not stack still share a trip to the worker, while together they take less than this.
_SLICE_SECONDS = 0.002
# A batch counts as hung after `hang_seconds`, plus these.
_HANG_FACTOR, _HANG_SECONDS_PER_BYTE = 10, 2e-6
_CONVICTIONS = 2


class Scheduler:
    def __init__(self, settings: Settings, budget: Budget, pool: Pool, metrics: Metrics) -> None:
        self._settings, self._budget, self._pool, self._metrics = settings, budget, pool, metrics
        self.queues: dict[Endpoint, Queue] = {}
        self._active: dict[Queue, int] = {}  # with how many requests each holds
        self._held_bytes = 0
        self._clock = 0.0  # what the model that last had a turn had been served
        self._alarm: asyncio.TimerHandle | None = None
        pool.watchers.append(self._pool_changed)

    async def run(
        self, endpoint: Endpoint, tasks: Sequence[Task], answer_bytes: int, urgency: Urgency
    ) -> list[Row]:
        """The rows of all tasks, in order. Cancelling this takes what has not started off the queue."""
        if failure := self._pool.failure(endpoint):
            raise UnavailableError(f"model {quoted(endpoint.name)} has no healthy engine: {failure}")
        queue = self.queues.get(endpoint) or self.queues.setdefault(endpoint, Queue(endpoint))
        request = Request(urgency, asyncio.get_running_loop().create_future(), [[]] * len(tasks), len(tasks))
        now = time.monotonic()
        jobs = [
            Job(request, number, task, sum(map(len, task.payloads)), queue.decode_seconds(task), now)
            for number, task in enumerate(tasks)
        ]
        line, size = queue.line(urgency.priority), sum(job.size for job in jobs) + answer_bytes
        check_room(
            queue, line, len(jobs), size, self._settings.max_queue, self._held_bytes, self._budget.queue
        )
        check_deadline(queue, jobs, urgency, self._pool, self._active)

        def hold(sign: int) -> None:
            line.held_jobs += sign * len(jobs)
            line.held_bytes += sign * size
            self._held_bytes += sign * size
            self._active[queue] = self._active.get(queue, 0) + sign
            if not self._active[queue]:
                del self._active[queue]

        hold(+1)
        try:
            if not queue.waiting:  # no credit for the time that it had nothing to do
                queue.served = max(queue.served, self._clock)
            for job in jobs:
                queue.add(job)
            self._pump()
            return await request.answer
        finally:
            hold(-1)
            for job in jobs if request.unfinished else ():
                queue.discard(job)
            # A failure's traceback leads back here; this keeps that loop from holding the pictures.
            jobs.clear()
            del tasks, request, job

    def _pool_changed(self) -> None:
        for endpoint, queue in list(self.queues.items()):
            if failure := self._pool.failure(endpoint):
                for job in list(queue):
                    _fail(
                        job,
                        UnavailableError(f"model {quoted(endpoint.name)} has no healthy engine: {failure}"),
                    )
            if endpoint not in self._pool.slots:
                del self.queues[endpoint]
        self._pump()

    def _pump(self) -> None:
        """Start batches until no model has both a job and a lane for it."""
        reserved: set[Worker] = set()
        while any(
            self._take_turn(queue, reserved)
            for queue in sorted((each for each in self._active if each.waiting), key=lambda each: each.served)
        ):
            pass

    def _take_turn(self, queue: Queue, reserved: set[Worker]) -> bool:
        slots = self._pool.slots.get(queue.endpoint, ())
        for slot in slots:
            worker = slot.worker
            if slot.busy or not slot.loaded or worker in reserved:
                continue
            cores = slot.placement.threads if worker.device == CPU else 1
            if (first := next(iter(queue))).is_suspect:
                if first.convictions and worker.missing:
                    continue  # or the next death could as well be the fault of a model that is loading
                cores = worker.width
            if cores > worker.free or not worker.idle:
                reserved.add(worker)  # or narrower jobs would keep taking the cores that it waits for
            elif not self._waits_for_more(queue, slot):
                if jobs := self._gather(queue, slot, len(slots)):
                    self._start(queue, slot, jobs, cores)
                return True
        return False

    def _waits_for_more(self, queue: Queue, slot: Slot) -> bool:
        window = queue.endpoint.settings.batch_wait_ms / 1000
        stack = slot.seat.stacks[-1]
        if not window or sum(line.rows for line in queue.lines.values()) >= stack.rows:
            return False
        # Half of a job's time is kept for running it and for the way back.
        until = min(
            job.queued_at + min(window, (job.request.urgency.deadline - job.queued_at) / 2 - stack.seconds)
            for job in queue
        )
        if until <= time.monotonic():
            return False
        if self._alarm and not time.monotonic() < self._alarm.when() <= until:
            self._alarm.cancel()
            self._alarm = None
        self._alarm = self._alarm or asyncio.get_running_loop().call_at(until + 0.001, self._pump)
        return True

    def _gather(self, queue: Queue, slot: Slot, lanes: int) -> list[Job]:
        """Take as many jobs as pay on this slot, leaving the other lanes their share."""
        settings, stack = queue.endpoint.settings, slot.seat.stacks[-1].rows
        in_hand = queue.waiting + sum(count for count, _ in queue.running.values())
        share = stack if settings.batch_wait_ms else math.ceil(in_hand / lanes)
        jobs: list[Job] = []
        now, rows, seconds, deadline = time.monotonic(), 0, 0.0, math.inf
        while queue.waiting and len(jobs) < min(share, settings.max_batch):
            job = next(iter(queue))
            cost, due = queue.job_seconds(job, slot), job.request.urgency.deadline
            if job.request.answer.done() or now + (cost if job.may_be_late else 0) > due:
                queue.discard(job)
                _fail(job, ResourceExhaustedError("the deadline can no longer be met: the queue slowed down"))
                continue
            rows, seconds, deadline = rows + job.task.rows, seconds + cost, min(deadline, due)
            pays = rows <= stack or seconds <= _SLICE_SECONDS
            if jobs and (job.is_retry or jobs[0].is_retry or not pays or now + 1.5 * seconds > deadline):
                break
            queue.discard(job)
            jobs.append(job)
        return jobs

    def _start(self, queue: Queue, slot: Slot, jobs: list[Job], cores: int) -> None:
        worker, now = slot.worker, time.monotonic()
        expected = sum(queue.job_seconds(job, slot) for job in jobs)
        limit = self._settings.hang_seconds + _HANG_FACTOR * expected
        limit += _HANG_SECONDS_PER_BYTE * sum(job.size for job in jobs)
        slot.busy, lane = True, worker.idle.pop()
        worker.free -= cores
        worker.tasks_running += len(jobs)
        queue.running[slot] = (len(jobs), now + expected)
        self._clock = queue.served
        queue.served += expected * cores
        # A retry gets longer, in case the first try was only slow.
        call = lane.call(
            Batch(slot.number, [job.task for job in jobs]), limit * (1 + 2 * jobs[0].convictions)
        )
        call.add_done_callback(partial(self._finish, queue, slot, lane, jobs, cores, now))

    def _finish(
        self,
        queue: Queue,
        slot: Slot,
        lane: Channel,
        jobs: list[Job],
        cores: int,
        start: float,
        call: asyncio.Future[Done],
    ) -> None:
        worker, seconds, error = slot.worker, time.monotonic() - start, call.exception()
        slot.busy = False
        worker.free += cores
        worker.tasks_running -= len(jobs)
        del queue.running[slot]
        if lane.is_open:
            worker.idle.append(lane)
        if error is None:
            queue.learn(slot, jobs, call.result(), seconds)
        elif isinstance(error, CrashError):
            _accuse(jobs, worker, lane, queue.endpoint.name)
            _retry(queue, jobs)
        elif len(jobs) > 1:  # the fault may lie with one of them
            _retry(queue, jobs)
        elif isinstance(error, EdgedError):
            _fail(jobs[0], error)
        self._pump()  # before the answers, so that the lane works while they are sent
        if error is None:
            self._metrics.batch(slot, [start - job.queued_at for job in jobs], call.result())
            for job, result in zip(jobs, call.result().results, strict=True):
                _deliver(job, result)


def _accuse(jobs: list[Job], worker: Worker, lane: Channel, model: str) -> None:
    """Note what the loss of a worker says about these jobs, and give up one that is shown to be the cause."""
    for job in jobs:
        if worker.culprit:
            job.convictions += lane is worker.culprit and len(jobs) == 1
        else:
            job.is_suspect = True
            job.convictions += worker.tasks_lost == 1
        if job.convictions >= _CONVICTIONS:
            what = f"{'hung' if worker.was_hung else 'crashed'} model {quoted(model)}"
            repeated.error("a request %s twice, and was given up", what)
            _fail(job, CrashError(f"this request {what} twice; do not send it again"))


def _retry(queue: Queue, jobs: list[Job]) -> None:
    """Put the jobs back at the front, each to run in a batch of its own."""
    for job in reversed(jobs):
        job.is_retry = job.may_be_late = True
        if not job.request.answer.done():
            queue.add(job, first=True)


def _deliver(job: Job, result: list[Row] | EdgedError) -> None:
    request = job.request
    if isinstance(result, EdgedError):
        is_one_of_several = job.task.shapes is None and len(request.results) > 1
        _fail(job, type(result)(f"image {job.number}: {result}") if is_one_of_several else result)
        return
    request.results[job.number] = result
    request.unfinished -= 1
    if not request.unfinished and not request.answer.done():
        request.answer.set_result([row for rows in request.results for row in rows])


def _fail(job: Job, error: EdgedError) -> None:
    if not job.request.answer.done():
        job.request.answer.set_exception(error)
