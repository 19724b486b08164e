"""Keeps the served models in line with their files: at the start, as they change, and when told to."""

import asyncio
from contextlib import suppress

from edged.errors import EdgedError, ModelError, NotFoundError
from edged.logs import log
from edged.serving.changes import Stamp, is_being_written, stamp
from edged.serving.examiner import Examiner
from edged.serving.installer import Installer
from edged.serving.pool import Pool
from edged.serving.reading import read_files, read_kept
from edged.serving.repository import Repository
from edged.serving.snapshot import last_good, sweep_copies, tidy_shelf
from edged.serving.sources import Versions, discover
from edged.settings.daemon import Settings
from edged.text import listed, printable, quoted

_START_SECONDS = 5.0  # how long readiness waits for the other engines' trials
_MISSING_LOOKS = 3  # some tools delete a file before they write it again


class Loader:
    def __init__(self, settings: Settings, pool: Pool) -> None:
        self._settings, self._pool = settings, pool
        self.repository = Repository(pool)
        self._examiner = Examiner(settings, pool.budget.cores)
        self._installer = Installer(pool, self.repository, self._examiner)
        self._found, self._problems = discover(settings.models)
        self.repository.pending.update(self._found)
        self.repository.failures.update(self._problems)
        self._seen: dict[str, Stamp] = {}  # at the last look
        self._tried: dict[str, Stamp] = {}
        self._missing: dict[str, int] = {}
        self._unloaded: set[str] = set()
        self._one_at_a_time = asyncio.Lock()
        self._told = asyncio.Event()
        self._watcher: asyncio.Task[None] | None = None

    @property
    def unloaded(self) -> list[str]:
        return sorted(self._unloaded.intersection(self._found))

    async def start(self) -> None:
        """Try each model in turn. Each serves as soon as it has passed; this returns when all are warm."""
        for name, reason in self._problems.items():
            log.error("%s: %s", name, reason)
        async with self._one_at_a_time:
            for name, versions in self._found.items():
                await self._update(name, versions)
        await self._installer.improve(_START_SECONDS)
        await self._pool.settled()
        self.repository.has_started = True
        self._pool.announce()
        self._watcher = asyncio.create_task(self._watch())
        await asyncio.to_thread(sweep_copies)

    async def stop(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])
        await self._installer.stop()

    def rescan(self) -> None:
        """Look now, without waiting for files to keep still, and give those that failed another try."""
        self._told.set()

    async def load(self, name: str) -> None:
        """Serve this model's present files, or raise why not. Only names in the model folders are known."""
        async with self._one_at_a_time:
            found, _ = await asyncio.to_thread(discover, self._settings.models)
            if name not in found:
                raise NotFoundError(f"there is no model {quoted(name)}; the folders hold {listed(found)}")
            self._unloaded.discard(name)
            self._found[name] = found[name]
            if self._has_failed(name) or self._tried.get(name) != stamp(found[name]):
                await self._update(name, found[name])
            if reason := self._has_failed(name):
                raise ModelError(f"model {quoted(name)} did not load: {reason}")
            await self._pool.settled()

    async def unload(self, name: str) -> None:
        """Stop serving it until `load` or a restart. Requests under way are answered."""
        async with self._one_at_a_time:
            if name not in self._found:
                raise NotFoundError(
                    f"there is no model {quoted(name)}; the folders hold {listed(self._found)}"
                )
            self._unloaded.add(name)
            await self._remove(name)

    async def _watch(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._settings.watch_seconds):
                    await self._told.wait()
            was_told = self._told.is_set()
            self._told.clear()
            try:
                async with self._one_at_a_time:
                    await self._look(was_told)
            except Exception:  # what is served must go on being served, and updates must go on being noticed
                log.exception("looking for changed models failed")

    async def _look(self, was_told: bool) -> None:
        def scan() -> tuple[dict[str, Versions], dict[str, str], dict[str, Stamp]]:
            found, problems = discover(self._settings.models)
            return found, problems, {name: stamp(versions) for name, versions in found.items()}

        found, problems, stamps = await asyncio.to_thread(scan)
        self._note(problems)
        # A folder that cannot be read, such as an unplugged stick, says nothing about what it holds.
        is_whole = not any(printable(argument) in problems for argument in self._settings.models)
        gone = self._found.keys() - found.keys() if is_whole else ()
        self._missing = {name: self._missing.get(name, 0) + 1 for name in gone}
        for name, looks in self._missing.items():
            if was_told or looks >= _MISSING_LOOKS:
                del self._found[name]
                await self._remove(name)
        seen, self._seen = self._seen, stamps
        for name, versions in found.items():
            is_due = stamps[name] != self._tried.get(name) or (was_told and self._has_failed(name))
            is_still = was_told or stamps[name] == seen.get(name)
            if is_due and is_still and name not in self._unloaded and not is_being_written(versions[0].path):
                self._found[name] = versions
                await self._update(name, versions)

    def _note(self, problems: dict[str, str]) -> None:
        for name in self._problems.keys() - problems.keys():
            self.repository.failures.pop(name, None)
        for name, reason in problems.items() - self._problems.items():
            log.error("%s: %s", name, reason)
            self.repository.failures[name] = reason
        self._problems = problems

    def _has_failed(self, name: str) -> str:
        return self.repository.failures.get(name) or self.repository.refused_updates.get(name, "")

    async def _update(self, name: str, versions: Versions) -> None:
        """Serve the first of these versions that passes; failing that, what last did."""
        repository, newest = self.repository, versions[0]
        self._tried[name] = stamp(versions)
        if name not in repository.models:
            repository.pending.add(name)
            repository.failures.pop(name, None)
        kept = self._installer.serving(name) or (last_good(newest) if newest.is_in_folder else None)
        reasons = []
        try:
            for files in versions:
                try:
                    self._installer.check_size(files)
                    kept = await self._installer.install(await read_files(files, self._examiner), kept)
                    break
                except EdgedError as error:
                    log.error("%s: %s", files.path, error)
                    reasons.append(f"version {files.version}: {error}" if len(versions) > 1 else str(error))
                if kept and kept.version == files.version:  # older ones are no better than its last good copy
                    break
            if kept and name not in repository.models:
                with suppress(EdgedError):
                    await self._installer.install(await read_kept(newest, kept, self._examiner), None)
                    log.warning("%s: serving the last version that passed", name)
        finally:
            repository.pending.discard(name)
        repository.refused_updates.pop(name, None)
        if reasons:
            (repository.refused_updates if name in repository.models else repository.failures)[name] = (
                reasons[0]
            )
        await asyncio.to_thread(tidy_shelf, newest, kept)
        self._pool.announce()

    async def _remove(self, name: str) -> None:
        self.repository.failures.pop(name, None)
        self.repository.refused_updates.pop(name, None)
        self._tried.pop(name, None)
        await self._installer.remove(name)
        await asyncio.to_thread(sweep_copies)
