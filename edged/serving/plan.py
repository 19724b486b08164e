"""Decides which runners to hold: a lane's worth for each core, as far as memory goes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from edged.engines.contract import CPU
from edged.serving.budget import Budget
from edged.serving.examiner import Verdict
from edged.serving.messages import Stack
from edged.serving.model import Endpoint


@dataclass(frozen=True)
class Seat:
    """The runners that one lane at a time can use."""

    endpoint: Endpoint
    verdict: Verdict
    threads: int
    stacks: tuple[Stack, ...]
    copy: int = 0

    @property
    def device(self) -> str:
        assert self.verdict.device is not None
        return self.verdict.device.name

    @property
    def memory(self) -> int:
        return sum(stack.memory for stack in self.stacks)

    def width(self, budget: Budget) -> int:
        """How many of its kind can run at once."""
        assert self.verdict.device is not None
        return budget.cores // self.threads if self.device == CPU else max(self.verdict.device.lanes, 1)


def least_memory(endpoints: Sequence[Endpoint]) -> int:
    return sum(endpoint.passed[0].stacks[0].memory for endpoint in endpoints)


def plan(endpoints: Sequence[Endpoint], budget: Budget) -> list[Seat]:
    """Every model's first seat, then further ones in turn; so also the order in which to load them."""
    # While a runner loads, its file is in memory too.
    loading = max((endpoint.snapshot.size for endpoint in endpoints), default=0)
    spare = budget.for_models - max(budget.for_pictures, loading) - least_memory(endpoints)
    firsts = []
    for endpoint in endpoints:
        verdict = endpoint.passed[0]
        stacking = sum(stack.memory for stack in verdict.stacks[1:])
        stacks = verdict.stacks if stacking <= spare else verdict.stacks[:1]
        spare -= stacking if stacking <= spare else 0
        firsts.append(Seat(endpoint, verdict, verdict.threads, stacks))
    seats = list(firsts)
    for copy in range(1, max((seat.width(budget) for seat in firsts), default=0)):
        for seat in firsts:
            if copy < seat.width(budget) and seat.memory <= spare:
                spare -= seat.memory
                seats.append(replace(seat, copy=copy))
    # Where memory allows fewer copies than cores, each copy gets more threads instead.
    copies = Counter(seat.endpoint for seat in seats)
    return [
        replace(seat, threads=budget.cores // copies[seat.endpoint])
        if seat.device == CPU and seat.endpoint.settings.threads is None
        else seat
        for seat in seats
    ]
