"""Refuses at once what would not fit in memory or not be answered in time.

Dropping requests once they expire is no defence against overload: first come first served keeps starting
work that has no time left. So the wait is predicted before a request joins the queue.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from edged.errors import ResourceExhaustedError, UnavailableError
from edged.serving.pool.pool import Pool
from edged.serving.pool.supervisor import Slot, Worker
from edged.serving.scheduling.lanes import lanes_of
from edged.serving.scheduling.queue import Job, Line, Queue, Urgency
from edged.text import mebibytes, quoted

# A queue shorter than the deadline allows costs no throughput, and absorbs the error of the prediction.
_CAUTION = 1.6
# A line may hold this many times what is still free, so a flood always leaves room for other models.
_GREED = 4


def check_room(
    queue: Queue, line: Line, jobs: int, size: int, max_jobs: int, held: int, max_bytes: int
) -> None:
    name = quoted(queue.endpoint.name)
    if line.held_jobs and line.held_jobs + jobs > max_jobs:
        raise ResourceExhaustedError(
            f"the queue of model {name} is full: "
            f"it holds {line.held_jobs:,} jobs and max_queue is {max_jobs:,}"
        )
    if held and (held + size > max_bytes or line.held_bytes > _GREED * (max_bytes - held)):
        raise ResourceExhaustedError(
            f"the queue of model {name} is full: "
            f"requests hold {mebibytes(held)} of the {mebibytes(max_bytes)} that the memory budget gives them"
        )


def check_deadline(
    queue: Queue, jobs: Sequence[Job], urgency: Urgency, pool: Pool, active: Collection[Queue]
) -> None:
    if urgency.deadline == math.inf:
        return
    now = time.monotonic()
    left = urgency.deadline - now
    first = pool.slots[queue.endpoint][0]
    if not active and len(jobs) == 1 and first.loaded and queue.job_seconds(jobs[0], first) < left:
        jobs[0].may_be_late = False  # the usual case, which needs none of the sums below
        return
    slots = lanes_of(pool.slots[queue.endpoint])
    if not any(slot.loaded for slot in slots):
        worker = slots[0].worker
        if (worker.started_at + (worker.start_seconds + slots[0].load_seconds) / 2) > urgency.deadline:
            raise UnavailableError("a worker is restarting, and will not be back before the deadline")

    row_seconds = _row_seconds(queue, slots)
    costs = [job.decode_seconds + job.task.rows * row_seconds for job in jobs]
    own = max(max(costs), sum(costs) / len(slots))
    wait = _wait(queue, urgency.priority, sum(costs), pool, active, harmless=left / _CAUTION - own)
    if wait == 0:
        for job in jobs:
            job.may_be_late = False
        if len(jobs) == 1:
            own = min(queue.job_seconds(jobs[0], slot) for slot in pool.slots[queue.endpoint])
        if queue.is_stale:
            # An estimate that refuses everything would never be corrected, so an old one gives way.
            best = min(min(slot.row_seconds or math.inf, slot.seat.stacks[0].seconds) for slot in slots)
            runs = sum(job.task.rows for job in jobs) / len(slots) / slots[0].seat.stacks[-1].rows
            own = min(own, best * math.ceil(runs))
    needed = _CAUTION * (wait + own) if wait else own
    if needed > left:
        raise ResourceExhaustedError(
            f"the deadline cannot be met: it is {1000 * max(left, 0):.0f} ms away, "
            f"and model {quoted(queue.endpoint.name)} needs about {1000 * own:.0f} ms "
            f"after a wait of {1000 * wait:.0f} ms"
        )


def _row_seconds(queue: Queue, slots: Sequence[Slot]) -> float:
    """For a lane of average speed."""
    return len(slots) / sum(1 / queue.row_seconds(slot) for slot in slots)


def _wait(
    queue: Queue, priority: int, own: float, pool: Pool, active: Collection[Queue], harmless: float
) -> float:
    """Any wait that is sure to be shorter than `harmless` may be overstated."""
    slots, now = lanes_of(pool.slots[queue.endpoint]), time.monotonic()
    ahead = queue.backlog(_row_seconds(queue, slots), priority)
    if not ahead and any(not slot.busy and slot.worker.free >= slot.placement.threads for slot in slots):
        return 0.0
    ahead += _under_way(queue, now)
    worker = slots[0].worker
    cores = _cores_for_each_lane(slots, worker)

    def theirs(others: Iterable[Queue], seconds: Callable[[Queue, list[Slot]], float]) -> Iterator[float]:
        for other in others:
            if other is not queue and (lanes := lanes_of(pool.slots.get(other.endpoint, ()))):
                yield seconds(other, lanes) * _cores_for_each_lane(lanes, worker)

    running = (other for other in active if other.running)
    shared = ahead * cores + sum(theirs(running, lambda other, _: _under_way(other, now)))
    # Models take turns, so another gets at most as many core-seconds as this one does meanwhile.
    most = (ahead + own) * cores
    turns = most * (len(active) - (queue in active))
    if shared + turns > harmless * worker.width:
        backlogs = theirs(active, lambda other, lanes: other.backlog(_row_seconds(other, lanes)))
        turns = sum(min(backlog, most) for backlog in backlogs)
    return max(ahead / len(slots), (shared + turns) / worker.width)


def _cores_for_each_lane(slots: Sequence[Slot], worker: Worker) -> float:
    return sum(slot.placement.threads for slot in slots if slot.worker is worker) / len(slots)


def _under_way(queue: Queue, now: float) -> float:
    return sum(max(end - now, 0.0) for _, end in queue.running.values())
