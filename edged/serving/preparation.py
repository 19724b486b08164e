"""From a model's files to a model that is fit to serve: read, configured and tried."""

import asyncio
from dataclasses import replace
from pathlib import Path

from edged.engines.registry import check_names, engine_names
from edged.errors import ModelError, SettingsError
from edged.graph.facts import Entry, Facts, Port
from edged.serving.budget import Budget
from edged.serving.examiner import Examiner, Verdict
from edged.serving.messages import Source
from edged.serving.model import Endpoint, ServedModel
from edged.serving.snapshot import Snapshot, take_snapshot
from edged.serving.sources import ModelFiles, read_beside
from edged.settings.daemon import Settings
from edged.settings.model import ModelSettings
from edged.settings.plain import build, decode, parse_toml
from edged.text import listed, mebibytes
from edged.vision.classes import find_classifier
from edged.vision.labels import Labels, parse_labels
from edged.vision.recipe import image_recipe

_MAX_TOML, _MAX_LABELS = 1 << 20, 16 << 20
_TRIAL_SIDE = 224  # for a picture input of any size, where the settings give none
# How many times its file's size a model takes while it loads, and while it is rewritten for stacking.
_LOADING, _REWRITING = 2, 5


async def prepare(files: ModelFiles, settings: Settings, examiner: Examiner, room: int) -> ServedModel:
    """Raises ModelError with the cause. `room` is the memory that trying it may take."""
    size = files.path.stat().st_size if files.path.exists() else 0
    if _LOADING * size > room:
        raise ModelError(
            f"loading its {mebibytes(size)} takes about {mebibytes(_LOADING * size)}, and the memory budget "
            f"has {mebibytes(max(room, 0))} left; use a smaller or quantised model, or raise `memory`"
        )
    snapshot = await asyncio.to_thread(take_snapshot, files.path)
    try:
        facts = await examiner.facts(snapshot)
        own = _settings(files, facts)
        labels = _labels(files, facts, own)
        preparer = _Preparer(files, snapshot, facts, own, settings, examiner, _REWRITING * size <= room)
        endpoints = [await preparer.endpoint(entry, labels) for entry in facts.entries]
        if not endpoints[0].passed:
            raise ModelError(why_not(endpoints[0].verdicts))
    except BaseException:
        snapshot.file.close()
        raise
    return ServedModel(tuple(endpoints))


def why_not(verdicts: tuple[Verdict, ...]) -> str:
    return "; ".join(f"{verdict.engine}: {verdict.failure}" for verdict in verdicts)


def _settings(files: ModelFiles, facts: Facts) -> ModelSettings:
    try:
        table = parse_toml(decode(read_beside(files.toml, _MAX_TOML))) if files.toml.exists() else {}
        # A model must not name a file to be read, or a downloaded one could have any file sent out as labels.
        embedded = {key: value for key, value in parse_toml(facts.settings or "").items() if key != "labels"}
        settings = build(ModelSettings, embedded | table)
        check_names(settings.engines)
    except SettingsError as error:
        raise ModelError(f"{files.toml.name}: {error}") from error
    return settings


def _labels(files: ModelFiles, facts: Facts, settings: ModelSettings) -> Labels:
    found = [file for file in files.label_files if file.exists()]
    if settings.labels is not None:
        places = [
            folder / Path(settings.labels).expanduser() for folder in (files.path.parent, files.toml.parent)
        ]
        found = [place for place in places if place.exists()] or places
    if not found:
        return parse_labels(facts.labels or "")
    try:
        labels = parse_labels(decode(read_beside(found[0], _MAX_LABELS)))
    except SettingsError as error:
        raise ModelError(f"{found[0].name}: {error}") from error
    if not labels:
        raise ModelError(f"{found[0].name} is empty; give one label for each class, or delete it")
    return labels


def _sized(entry: Entry, size: tuple[int, ...]) -> Entry:
    """The entry with a size for each picture input that leaves its height and width free."""

    def sized(port: Port) -> Port:
        axes = [axis for axis in port.free if axis]
        if len(port.shape) != 4 or len(axes) != 2:
            return port
        sides = dict(zip(axes, size or (_TRIAL_SIDE, _TRIAL_SIDE), strict=True))
        return replace(port, shape=tuple(sides.get(axis, n) for axis, n in enumerate(port.shape)))

    inputs = tuple(map(sized, entry.inputs))
    return replace(entry, inputs=inputs, resized=inputs != entry.inputs)


class _Preparer:
    def __init__(
        self,
        files: ModelFiles,
        snapshot: Snapshot,
        facts: Facts,
        own: ModelSettings,
        settings: Settings,
        examiner: Examiner,
        may_stack: bool,
    ) -> None:
        self._files, self._snapshot, self._facts, self._own = files, snapshot, facts, own
        self._settings, self._examiner, self._may_stack = settings, examiner, may_stack

    async def endpoint(self, entry: Entry, labels: Labels) -> Endpoint:
        entry, toml = _sized(entry, self._own.size), self._files.toml.name
        recipe = classifier = None
        why_no_pictures = why_no_classes = ""
        try:
            recipe = image_recipe(entry, self._facts, self._own, toml)
        except ModelError as error:
            why_no_pictures = str(error)
        source = Source(self._snapshot.path, entry, recipe)
        verdicts = await self._verdicts(source)
        if passed := verdicts[-1].passed:
            shapes = zip(entry.outputs, passed.output_shapes, strict=True)
            entry = replace(entry, outputs=tuple(replace(port, shape=shape) for port, shape in shapes))
            try:
                classifier = find_classifier(entry, passed.sums_to_one, labels, self._own, toml)
            except ModelError as error:
                why_no_classes = str(error)
        return Endpoint(
            self._files,
            self._snapshot,
            self._own,
            source,
            entry,
            verdicts,
            classifier,
            why_no_pictures,
            why_no_classes,
        )

    async def _verdicts(self, source: Source) -> tuple[Verdict, ...]:
        """Each engine's, up to the first that passes."""
        allowed, wanted = self._settings.engines, self._own.engines
        engines = [name for name in wanted or allowed or engine_names() if name in allowed or not allowed]
        if not engines:
            raise ModelError(
                f"it asks for the engines {listed(wanted)}, but the daemon runs {listed(allowed)}"
            )
        is_fixed = not any(any(port.free) for port in source.entry.inputs)
        max_rows = self._own.max_batch if self._may_stack and source.entry.stackable and is_fixed else 1
        threads = min(self._own.threads or 1, Budget.of(self._settings).cores)
        verdicts = []
        for engine in engines:
            devices = await self._examiner.devices(engine)
            if isinstance(devices, str):
                verdicts.append(Verdict(engine, failure=devices))
                continue
            for device in devices:
                if device.on_request and not (wanted or allowed):
                    verdicts.append(Verdict(engine, device, failure="is used only when named with --engine"))
                    continue
                verdicts.append(
                    await self._examiner.verdict(self._snapshot, source, engine, device, threads, max_rows)
                )
                if verdicts[-1].passed:
                    return tuple(verdicts)
        return tuple(verdicts)
