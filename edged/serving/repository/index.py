"""The models by name: those that are served, those on their way, and those that failed, with why."""

from typing import Literal

from edged.errors import (
    EdgedError,
    ModelError,
    NotFoundError,
    UnavailableError,
    is_transient,
    no_default_model,
)
from edged.serving.models.model import ServedModel
from edged.serving.pool.pool import Pool
from edged.text import listed, quoted


class Repository:
    """What requests look up. The reconciler keeps it in line with the files."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.models: dict[str, ServedModel] = {}
        self.pending: set[str] = set()  # not served yet, and on trial or about to be
        self.failures: dict[str, EdgedError] = {}  # why a model's present files are not what is served
        self.has_started = False

    def names(self) -> list[str]:
        return sorted({*self.models, *self.pending, *self.failures})

    def resolve(self, name: str, task: str = "predict") -> str:
        """The name of a known model, in any state. None given means the only one that can do the task."""
        if name in self.models or name in self.pending or name in self.failures:
            return name
        # A file that is only on trial must not take the unnamed requests' model away.
        loading = [] if self.has_started and self.models else sorted(self.pending - self.models.keys())
        known = sorted((*self.models, *loading))
        if name:
            raise NotFoundError(f"there is no model {quoted(name)}; the models are {listed(known)}")
        able = [each for each in known if each in loading or task not in self.models[each].default.refusals]
        if len(only := able or known or list(self.failures)) == 1:
            return only[0]
        if loading:
            raise UnavailableError(f"no model was named, and {listed(loading)} did not finish loading yet")
        raise no_default_model(task, able, self.names())

    def find(self, name: str, version: str = "") -> ServedModel:
        """By the name that `resolve` gave."""
        if model := self.models.get(name):
            if version and version != (served := model.default.version):
                raise NotFoundError(f"model {quoted(name)} serves version {served}, not {quoted(version)}")
            return model
        if name in self.pending:
            raise UnavailableError(f"model {quoted(name)} is still loading")
        raise self.load_error(name)

    def load_error(self, name: str) -> EdgedError:
        kind = UnavailableError if is_transient(self.failures[name]) else ModelError
        return kind(f"model {quoted(name)} did not load: {self.failures[name]}")

    def is_ready(self, name: str) -> bool:
        return name in self.models and self._pool.is_loaded(self.models[name].default)

    def state(self, name: str) -> tuple[Literal["READY", "LOADING", "FAILED"], str]:
        """With the reason why it is not ready."""
        if self.is_ready(name):
            return "READY", ""
        if model := self.models.get(name):
            outage = self._pool.outage(model.default)
            return ("FAILED", outage) if outage else ("LOADING", "its worker is starting")
        if name in self.pending:
            return "LOADING", "it has not passed its trial yet"
        return "FAILED", str(self.failures.get(name, "unloaded"))
