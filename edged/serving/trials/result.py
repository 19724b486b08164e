"""How a placement did in its trial, and which placements that makes the choice."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from edged.engines.contract import Device
from edged.serving.ipc.messages import Placement, Stack
from edged.serving.ipc.trials import Measurement
from edged.serving.trials.spot_check import Fingerprint

# Engines round differently, so a change of engine changes answers. It has to be worth that, and beat noise.
_CLEARLY_FASTER = 1.1
_OVERHEAD_SECONDS = 0.0002  # of any request, beside which a tiny model's engine hardly matters


@dataclass(frozen=True)
class VariantResult:
    name: str
    memory: int = 0
    failure: str = ""


@dataclass(frozen=True, eq=False)
class TrialResult:
    placement: Placement
    device: Device | None = None
    passed: Measurement | None = None
    stacks: tuple[Stack, ...] = ()  # one row, then each larger size that pays
    wide: Stack | None = None  # one row on all cores
    variants: tuple[VariantResult, ...] = ()  # none until they have been tried
    failure: str = ""
    fingerprint: Fingerprint = ()
    trial_seconds: float = 0.0  # all of it, imports and loads included
    is_lasting: bool = True  # False if something that may pass had a part in it

    @property
    def title(self) -> str:
        return self.placement.title

    @property
    def seconds(self) -> float:
        return self.stacks[0].seconds if self.stacks else math.inf


def choose(passed: Iterable[TrialResult]) -> list[TrialResult]:
    """One for each device, the fastest first. The first to pass stays, unless a later is clearly faster."""
    by_device: dict[str, TrialResult] = {}
    for result in passed:
        best = by_device.setdefault(result.placement.device, result)
        if _CLEARLY_FASTER * (result.seconds + _OVERHEAD_SECONDS) < best.seconds + _OVERHEAD_SECONDS:
            by_device[result.placement.device] = result
    return sorted(by_device.values(), key=lambda result: result.seconds)
