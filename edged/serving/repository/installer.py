"""Puts the best version of a model into service in place of another, with no request lost between them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial

from edged.engines.contract import Device
from edged.errors import EdgedError, ModelError, TransientError, is_transient
from edged.graph.formats import ONNX
from edged.logs import log
from edged.serving.models.model import Endpoint, ServedModel
from edged.serving.pool.plan import Loan, least_memory
from edged.serving.pool.pool import Pool
from edged.serving.repository.index import Repository
from edged.serving.store.changes import is_being_written
from edged.serving.store.conversion import check_same_export
from edged.serving.store.discovery import ModelFiles, Versions
from edged.serving.store.reading import Reading, read_files, read_kept
from edged.serving.store.snapshot import Kept, last_good, tidy_shelf
from edged.serving.trials.result import TrialResult
from edged.serving.trials.runner import TrialRunner
from edged.text import mebibytes

# How many times its file's size a model takes while it loads, and while it is rewritten or converted.
_LOADING, _REWRITING = 2, 5
_ON_PURPOSE = "If that is meant, remove the model first, and add it again once it is unloaded"


class Installer:
    def __init__(self, pool: Pool, repository: Repository, trials: TrialRunner) -> None:
        self._pool, self._models, self._trials = pool, repository.models, trials

    async def update(self, versions: Versions) -> EdgedError | None:
        """Serve the first version that passes, or else what last did. Gives why that is not the first."""
        name, errors = versions[0].name, []
        kept = self._kept(name) or (last_good(versions[0]) if versions[0].is_in_folder else None)
        for files in versions:
            try:
                if kept and is_being_written((files,)):
                    raise ModelError("it is still being written")
                await self._install(await self._read(files), kept)
                break
            except EdgedError as error:
                log.error("%s: %s", files.path, error)
                errors.append(error)
            # Older versions are no better than the last good copy of this one.
            is_its_turn = kept and (kept.version == files.version or files is versions[-1])
            if kept and is_its_turn and await self._fall_back(files, kept, errors):
                break
        await asyncio.to_thread(tidy_shelf, versions[0], self._kept(name))
        if not errors:
            return None
        kind = TransientError if any(map(is_transient, errors)) else ModelError
        return kind(f"version {versions[0].version}: {errors[0]}" if len(versions) > 1 else str(errors[0]))

    async def try_next(self, endpoint: Endpoint) -> None:
        """One more of its candidates, behind the serving."""
        if result := await endpoint.try_next():
            _report(endpoint, result)
        self._pool.replan()

    async def recheck(self, endpoint: Endpoint, result: TrialResult) -> None:
        """An engine leaves quarantine by way of a throwaway process, where failing again costs no request."""
        async with self._pool.lending(self._loan(result.stacks[0].memory, result.device)):
            fault = await self._trials.recheck(endpoint.source, result)
        if fault and endpoint.health[result].fault:  # unless it was absolved meanwhile
            self._pool.quarantine(endpoint, result, fault)
        elif not fault:
            log.info("%s: %s works again", endpoint.name, result.title)
            endpoint.health[result].fault = ""
            self._pool.replan()

    def _kept(self, name: str) -> Kept | None:
        return self._models[name].kept if name in self._models else None

    async def _fall_back(self, files: ModelFiles, kept: Kept, errors: list[EdgedError]) -> bool:
        if files.name not in self._models:
            try:
                await self._install(await read_kept(files, kept, self._trials), kept)
            except EdgedError as error:
                log.error("%s: the last version that passed cannot stand in: %s", files.name, error)
                errors.append(error)
                return False
            log.warning("%s: serving the last version that passed", files.name)
        return True

    async def _install(self, reading: Reading, before: Kept | None) -> None:
        """Raises the cause, and leaves all as it was, unless this passes and is as whole as `before`."""
        name, snapshot = reading.files.name, reading.snapshot
        old, now = self._models.get(name), self._kept(name)
        if now and (now.version, now.digest, now.texts) == (
            reading.files.version,
            snapshot.digest,
            reading.texts,
        ):
            snapshot.file.close()
            return
        try:
            _check_filled(reading, before)
            check_same_export(snapshot.originals, reading.files.version, before)
            model = await self._prepare(reading)
            if before:
                _check_nothing_is_lost(before, model)
        except BaseException:
            snapshot.file.close()
            raise
        self._pool.add(model)
        try:
            if old:
                await self._warm_up(model)
        except BaseException:
            self._pool.retire(model)
            raise
        self._models[name] = model
        if old:
            self._pool.retire(old)
        for result in model.default.candidates.results:
            _report(model.default, result)

    async def _prepare(self, reading: Reading) -> ServedModel:
        size, room = reading.snapshot.size, self._room(without=reading.files.name)
        # Rather than be refused, a trial may count on the messages' share, which is seldom used up.
        may_rewrite = reading.settings.rewrite and _REWRITING * size <= room + self._pool.budget.for_messages
        make_room = partial(self._room_for_trial, reading, (_REWRITING if may_rewrite else _LOADING) * size)
        model = await ServedModel.prepare(reading, self._trials, may_rewrite, make_room)
        if (held := least_memory(model.runnable)) > room:
            raise _too_large("it", held, room)
        return model

    @asynccontextmanager
    async def _room_for_trial(self, reading: Reading, needed: int, device: Device) -> AsyncIterator[None]:
        old = self._models.get(reading.files.name)
        # The version being replaced may be paused for it. A model is never paused for its own later trials.
        paused = old if old and old.default.reading is not reading else None
        room = self._room(without=reading.files.name if paused else None) + self._pool.budget.for_messages
        if needed > room:
            raise _too_large(f"trying its {mebibytes(reading.snapshot.size)}", needed, room)
        async with self._pool.lending(self._loan(needed, device, paused)):
            yield

    def _loan(self, needed: int, device: Device | None, paused: ServedModel | None = None) -> Loan:
        vacated = device.name if device and device.is_exclusive else ""
        return Loan(needed, paused, vacated)

    async def _warm_up(self, model: ServedModel) -> None:
        """Where memory holds only one version, this loads after the old has gone, and its requests wait."""
        pool = self._pool
        await pool.changed.until(
            lambda: all(pool.is_loaded(e) or pool.outage(e) or not pool.instances[e] for e in model.runnable)
        )
        if outage := pool.outage(model.default):  # it has passed a trial, so this may well pass
            raise TransientError(outage)

    async def _read(self, files: ModelFiles) -> Reading:
        """Refuses what cannot fit, before it is copied. Converting an ONNX model takes memory of its own."""
        is_converted, size = files.path.suffix.lower() == ONNX, 0
        room = self._room(without=files.name) + self._pool.budget.for_messages
        with suppress(OSError):  # reported when the file is read
            size = sum(path.stat().st_size for path in await asyncio.to_thread(files.parts))
        if (needed := (_REWRITING if is_converted else _LOADING) * size) > room:
            raise _too_large(f"loading its {mebibytes(size)}", needed, room)
        async with self._pool.lending(Loan(needed)) if is_converted else nullcontext():
            return await read_files(files, self._trials)

    def _room(self, without: str | None) -> int:
        """The memory that is left when every other model holds the least that it can."""
        others = (e for name, model in self._models.items() if name != without for e in model.runnable)
        return self._pool.budget.for_models - least_memory(others)


def _report(endpoint: Endpoint, result: TrialResult) -> None:
    if result.failure:
        # An engine that this machine simply lacks is no cause for alarm.
        say = log.warning if result.device and not result.device.on_request else log.info
        say("%s: not on %s: %s", endpoint.name, result.title, result.failure)


def _check_filled(reading: Reading, before: Kept | None) -> None:
    """Zeros in place of weights still make a model that runs, and all engines agree on its nonsense."""
    is_trusted = before.digest == reading.snapshot.digest if before else not reading.files.is_in_folder
    if reading.snapshot.ends_in_zeros and not is_trusted:
        raise ModelError(
            "the file ends in zeros, as if half copied. If it is whole, start edged with the file's own path"
        )


def _check_nothing_is_lost(before: Kept, model: ServedModel) -> None:
    if before.has_labels and not model.kept.has_labels:
        raise ModelError(f"it has no labels, and the version before had. {_ON_PURPOSE}")
    if before.digest == model.kept.digest and set(model.kept.tasks) - set(before.tasks):
        return  # its settings or labels now say what it is, as when labels make a vector a classifier's
    for task in before.tasks:
        if refusal := model.default.refusals.get(task):
            raise ModelError(f"unlike the version before, it cannot {task}: {refusal}. {_ON_PURPOSE}")


def _too_large(what: str, needed: int, room: int) -> ModelError:
    return ModelError(
        f"{what} takes {mebibytes(needed)}, and the memory budget has {mebibytes(max(room, 0))} left; "
        "use a smaller or quantised model, or raise `memory`"
    )
