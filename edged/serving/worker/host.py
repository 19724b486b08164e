"""The state of a child process, and what it does for each message."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from edged.board.process import release_memory
from edged.engines.contract import Engine
from edged.engines.registry import open_engine
from edged.errors import EdgedError, TransientError, is_transient
from edged.serving.ipc.messages import Batch, Limits, Load, RemoteCall, Unload
from edged.serving.ipc.shared import MAPPINGS
from edged.serving.ipc.trials import Convert, Describe, Expect, Survey, Trial, VariantTrial

if TYPE_CHECKING:
    from edged.serving.worker.lane import Runners
    from edged.serving.worker.pictures import Decoder

# Native libraries have only words for a shortage, and TFLite not even those.
_SHORTAGE = re.compile(
    r"(?i)^$|out.of.(host.)?(memory|resources)|(cannot|failed to) (alloc|map)|bad_alloc"
    r"|allocation.fail|too many open files"
)


class Host:
    """Each kind of child needs only some of the heavy imports, so they wait for the message that does."""

    def __init__(self, engine_options: Mapping[str, Mapping[str, object]]) -> None:
        self._options = engine_options
        self._engines: dict[str, Engine] = {}
        self._instances: dict[int, Runners] = {}

    def answer(self, message: object, send: Callable[[object], None]) -> object:
        try:
            return self._answer(message, send)
        except Exception as error:
            if not isinstance(message, Batch) and _is_shortage(error):
                raise TransientError(f"it ran short of memory or files ({_last_words(error)})") from None
            if not isinstance(error, EdgedError):
                raise
            # To unpickle a plug-in's own kind of error, the front would have to import the plug-in.
            kind = next(each for each in type(error).__mro__ if each.__module__ == EdgedError.__module__)
            raise kind(str(error)) from None

    def _answer(self, message: object, send: Callable[[object], None]) -> object:
        match message:
            case Batch():
                return self._instances[message.instance].run(message.items, send)
            case Limits():
                self._decoder.configure(message)
                MAPPINGS.forget()
                release_memory()  # this comes a second after any work, so what a burst left does not stay
            case Load():
                from edged.serving.worker.lane import Runners

                self._instances[message.instance] = Runners(
                    self._engine(message.placement.engine), message, self._decoder
                )
                self._instances[message.instance].warm()
            case Unload():
                if runners := self._instances.pop(message.instance, None):  # none after a failed load
                    runners.close()
                release_memory()
            case Survey():
                from edged.serving.worker.survey import survey

                return survey(message.engine, self._engine(message.engine))
            case Convert():
                from edged.serving.worker.conversion import convert

                convert(message)
            case Describe():
                from edged.serving.worker.lengths import describe_with_lengths

                return describe_with_lengths(Path(message.path))
            case Expect():
                from edged.serving.worker.standard import expect

                return expect(self._engine(message.placement.engine), message)
            case Trial():
                from edged.serving.worker.trial import trial

                return trial(self._engine(message.placement.engine), message)
            case VariantTrial():
                from edged.serving.worker.variants import try_variant

                return try_variant(self._engine(message.placement.engine), message)
            case RemoteCall():
                return message.run(self._engine)
        return None

    @cached_property
    def _decoder(self) -> Decoder:
        from edged.serving.worker.pictures import Decoder

        return Decoder()

    def _engine(self, name: str) -> Engine:
        if name not in self._engines:
            self._engines[name] = open_engine(name, self._options.get(name))
        return self._engines[name]


def _last_words(error: Exception) -> str:
    """NumPy puts a page of advice before the cause."""
    return str(error).strip().rpartition("\n")[2] or type(error).__name__


def _is_shortage(error: BaseException) -> bool:
    return is_transient(error) or bool(_SHORTAGE.search(str(error.__cause__ or error)))
