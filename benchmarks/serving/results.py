"""A run's figures, as they are saved, and their sum: medians and ratios of medians, each with its spread."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Literal

from benchmarks.harness import BenchmarkError
from benchmarks.serving.contract import EDGED

FLOOR = "floor"  # takes part like a server, in the rows of CPU time


@dataclass(frozen=True)
class Row:
    title: str
    decimals: int = 0
    more_is_better: bool = False
    # A server's and the client's CPU-ms are titled with their workload alone.
    kind: Literal["cell", "cpu", "client", "noise", "detect"] = "cell"


NOISE = Row("Cores that other programs took", 2, kind="noise")
MEMORY = Row("Memory after load, MiB")
FRAMES, PHOTOS = "1080p frames", "500 × 375 photos"


def rate_row(workload: str) -> Row:
    return Row(f"Requests/s, {workload}", more_is_better=True)


def stock_row(workload: str) -> Row:
    return rate_row(f"{workload}, grpcio client")


def cpu_row(workload: str) -> Row:
    return Row(workload, 2, kind="cpu")


@dataclass(frozen=True)
class Spread:
    middle: float
    least: float
    most: float

    def text(self, decimals: int) -> str:
        middle, least, most = (f"{each:z.{decimals}f}" for each in (self.middle, self.least, self.most))
        return middle if least == most else f"{middle} ({least}{' to ' if self.least < 0 else '-'}{most})"


@dataclass(frozen=True)
class Line:
    row: Row
    rounds: dict[str, list[float]] = field(default_factory=dict)  # by server

    def figure(self, name: str) -> Spread | None:
        rounds = self.rounds.get(name)
        return Spread(median(rounds), min(rounds), max(rounds)) if rounds else None

    def best(self, form: str) -> str | None:
        """The peer of this form with the best median."""
        return self.best_of([name for name in self.rounds if name.endswith(f"-{form}")])

    def best_of(self, peers: Sequence[str]) -> str | None:
        choose = max if self.row.more_is_better else min
        return choose(peers, key=lambda name: median(self.rounds[name])) if peers else None

    def lead(self, form: str) -> Spread | None:
        """How many times better edged is than that peer, and the least and most that one round gave."""
        return self.lead_over(self.best(form))

    def lead_over(self, peer: str | None) -> Spread | None:
        if not peer or EDGED not in self.rounds:
            return None
        above, below = (self.rounds[name] for name in (EDGED, peer)[:: 1 if self.row.more_is_better else -1])
        if not median(below):
            return None  # there is no ratio to a peer that answered nothing
        ratios = [one / other if other else math.inf for one, other in zip(above, below, strict=False)]
        middle = median(above) / median(below)
        return Spread(middle, min(middle, *ratios), max(middle, *ratios))

    def above_floor(self) -> Spread | None:
        if not {EDGED, FLOOR} <= self.rounds.keys():
            return None
        ours, floor = self.rounds[EDGED], self.rounds[FLOOR]
        gaps = [one - other for one, other in zip(ours, floor, strict=True)]
        return Spread(median(ours) - median(floor), min(gaps), max(gaps))


@dataclass(frozen=True)
class Run:
    method: Sequence[str]  # with the hardware, so that it can be shown on another machine
    lines: Sequence[Line]

    def of_kind(self, kind: str) -> list[Line]:
        return [line for line in self.lines if line.row.kind == kind]


def to_json(run: Run) -> str:
    return json.dumps(asdict(run), indent=1, ensure_ascii=False)


def from_json(text: str) -> Run:
    try:
        saved = json.loads(text)
        lines = [Line(Row(**each["row"]), each["rounds"]) for each in saved["lines"]]
        return Run(saved["method"], lines)
    except (KeyError, TypeError, ValueError) as error:
        raise BenchmarkError(f"found no run in that file ({error!r}); expected one from --save") from error
