"""The state of a child process, and what it does for each message."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from edged.board.process import release_memory
from edged.engines.contract import Engine
from edged.engines.registry import open_engine
from edged.serving.messages import Batch, Describe, Limits, Load, Placement, Survey, Trial, Unload

if TYPE_CHECKING:
    from edged.serving.worker.lane import Slot
    from edged.serving.worker.pictures import Decoder


class Host:
    """Each kind of child needs only some of the heavy imports, so they wait for the message that does."""

    def __init__(self) -> None:
        self._engines: dict[str, Engine] = {}
        self._slots: dict[int, Slot] = {}

    def answer(self, message: object, send: Callable[[object], None]) -> object:
        match message:
            case Batch():
                return self._slots[message.slot].run(message.tasks, self._decoder, send)
            case Limits():
                self._decoder.configure(message)
            case Load():
                from edged.serving.worker.lane import Slot

                self._slots[message.slot] = Slot(self._engine(message.placement), message)
                return self._slots[message.slot].warm()
            case Unload():
                self._slots.pop(message.slot).close()
                release_memory()
            case Survey():
                return open_engine(message.engine, message.options).devices()
            case Describe():
                from edged.graph.describe import describe

                return describe(Path(message.path))
            case Trial():
                from edged.serving.worker.trial import trial

                return trial(self._engine(message.placement), message)
        return None

    @cached_property
    def _decoder(self) -> Decoder:
        from edged.serving.worker.pictures import Decoder

        return Decoder()

    def _engine(self, placement: Placement) -> Engine:
        if placement.engine not in self._engines:
            self._engines[placement.engine] = open_engine(placement.engine, placement.options)
        return self._engines[placement.engine]
