"""How the daemon's cores and memory are shared out."""

import sys
from dataclasses import dataclass
from typing import Self

from edged.board import resources
from edged.errors import SettingsError
from edged.settings.daemon import Settings
from edged.text import mebibytes

_MIB = 1 << 20
_SHARE_OF_MACHINE, _SHARE_OF_CGROUP = 0.7, 0.9
# The front and one worker before any model, as measured; and a lane's pictures of ordinary size.
_PROCESSES = (88 if sys.maxsize > 2**32 else 60) * _MIB
_LANE = 4 * _MIB


@dataclass(frozen=True)
class Budget:
    cores: int
    memory: int
    max_message: int
    queue: int  # bytes of accepted requests and of their answers

    @classmethod
    def of(cls, settings: Settings) -> Self:
        machine, cgroup = resources.machine_memory(), resources.cgroup_memory()
        available = min(_SHARE_OF_MACHINE * machine, _SHARE_OF_CGROUP * (cgroup or machine))
        memory = settings.memory or int(available)
        queue = min(memory // 8, 512 * _MIB)
        max_message = min(settings.max_message or min(queue, 256 * _MIB), 2**31 - 1)
        budget = cls(settings.cores or resources.cores(), memory, max_message, max(queue, max_message))
        if budget.for_models <= 0:
            raise SettingsError(
                f"a memory budget of {mebibytes(memory)} leaves nothing for models: the daemon and its queue "
                f"take {mebibytes(memory - budget.for_models)}; raise `memory`"
            )
        return budget

    @property
    def for_models(self) -> int:
        """What runners and the decoding of large pictures share."""
        return self.memory - _PROCESSES - self.cores * _LANE - self.queue

    @property
    def for_pictures(self) -> int:
        """What a model's further runners must leave for decoding."""
        return min(self.memory // 5, 512 * _MIB)
