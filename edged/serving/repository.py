"""The models by name: those that are served, those on their way, and those that failed, with why."""

import asyncio

from edged.errors import EdgedError, ModelError, NotFoundError, UnavailableError
from edged.logs import log
from edged.serving.budget import Budget
from edged.serving.examiner import Examiner
from edged.serving.model import Endpoint, ServedModel
from edged.serving.plan import least_memory
from edged.serving.pool import Pool
from edged.serving.preparation import prepare
from edged.serving.snapshot import sweep_copies
from edged.serving.sources import ModelFiles, discover
from edged.settings.daemon import Settings
from edged.text import listed, mebibytes, quoted


class Repository:
    def __init__(self, settings: Settings, budget: Budget, pool: Pool) -> None:
        self._settings, self._budget, self._pool = settings, budget, pool
        self._examiner = Examiner(settings)
        self.models: dict[str, ServedModel] = {}
        self.pending, self.failures = discover(settings.models)
        self.has_started = False

    async def load(self) -> None:
        """Try each model in turn. Each serves as soon as it has passed; this returns when all are warm."""
        for name, reason in self.failures.items():
            log.error("%s: %s", name, reason)
        for files in list(self.pending.values()):
            try:
                await self._add(files)
            except EdgedError as error:
                self.failures[files.name] = str(error)
                log.error("%s: %s", files.path, error)
            del self.pending[files.name]
        await self._pool.settled()
        self.has_started = True
        self._pool.announce()
        await asyncio.to_thread(sweep_copies)

    def names(self) -> list[str]:
        return sorted({*self.models, *self.pending, *self.failures})

    def resolve(self, name: str) -> str:
        """The name of a known model, whatever its state. None given means the only one."""
        if name in self.models or name in self.pending or name in self.failures:
            return name
        usable = [*self.models, *self.pending]
        if not name and len(usable) == 1:
            return usable[0]
        asked = f"there is no model {quoted(name)}" if name else "no model was named"
        raise NotFoundError(f"{asked}; the models are {listed(sorted(usable))}")

    def find(self, name: str, version: str = "") -> ServedModel:
        name = self.resolve(name)
        if name in self.models:
            model = self.models[name]
            if version and version != (served := model.default.files.version):
                raise NotFoundError(f"model {quoted(name)} serves version {served}, not {quoted(version)}")
            return model
        if name in self.pending:
            raise UnavailableError(f"model {quoted(name)} is still loading")
        raise ModelError(f"model {quoted(name)} did not load: {self.failures[name]}")

    def is_ready(self, name: str) -> bool:
        return name in self.models and self._pool.is_loaded(self.models[name].default)

    async def _add(self, files: ModelFiles) -> None:
        room = self._budget.for_models - least_memory(self._endpoints())
        # Nothing is queued for a model on trial, so the trial may borrow that share.
        model = await prepare(files, self._settings, self._examiner, room + self._budget.queue)
        if (needed := least_memory(model.runnable)) > room:
            model.default.snapshot.file.close()
            raise ModelError(
                f"it takes {mebibytes(needed)}, and the memory budget has {mebibytes(max(room, 0))} left; "
                "use a smaller or quantised model, or raise `memory`"
            )
        self.models[files.name] = model
        self._pool.assign(self._endpoints())

    def _endpoints(self) -> list[Endpoint]:
        return [endpoint for model in self.models.values() for endpoint in model.runnable]
