"""A whole conversion: the file appears only once it has passed its check, and never over another unasked."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from edged.convert.apart import apart
from edged.convert.check import Comparison, compare
from edged.convert.job import Job
from edged.convert.source import scaling_hint
from edged.convert.translate import Translation, translate
from edged.errors import InvalidArgumentError
from edged.files import replacing

_FEW_PICTURES = 50
_GOOD_AGREEMENT = 0.95
_ARM32_RUNTIME = (2, 14)


@dataclass(frozen=True)
class Report:
    path: Path
    size: int
    comparison: Comparison
    notes: tuple[str, ...]


def check_target(target: Path, force: bool) -> None:
    if target.suffix != ".tflite":
        raise InvalidArgumentError(f"the output is {target}; expected a name that ends in .tflite")
    if target.exists() and not force:
        raise InvalidArgumentError(
            f"{target} exists; choose another name with -o, or replace it with --force"
        )


def convert_to(
    target: Path,
    job: Job,
    force: bool = False,
    verbose: bool = False,
    progress: Callable[[str], None] = lambda _: None,
) -> Report:
    with replacing(target) as file:
        progress("converting with TensorFlow")
        made = apart(partial(translate, job), verbose)
        file.write(made.content)
        file.flush()
        progress("checking against the source")
        # A second process, as TensorFlow carries its own copy of the libraries that the engines load.
        check = partial(compare, Path(file.name), made.pictures, made.answers, bool(job.calibration))
        comparison = apart(check, verbose)
        check_target(target, force)  # minutes may have passed
    return Report(target, len(made.content), comparison, tuple(_notes(target, job, comparison, made)))


def _notes(target: Path, job: Job, comparison: Comparison, made: Translation) -> Iterator[str]:
    if job.source.rescaling and job.settings.normalize != "raw":
        yield f"pixels may be scaled twice: {scaling_hint(job.source)}"
    if made.runtime[:2] > _ARM32_RUNTIME:
        needed, last = (".".join(map(str, version[:2])) for version in (made.runtime, _ARM32_RUNTIME))
        yield f"it needs TFLite {needed}, so the tflite engine cannot run it on 32-bit ARM, which has {last}"
    if made.skipped:
        yield f"passed over {len(made.skipped):,} of the folder's files, such as {made.skipped[0]}"
    if job.calibration:
        if comparison.pictures < _FEW_PICTURES:
            yield f"calibrated on only {comparison.pictures} pictures; a hundred or so are safer"
        same = comparison.same_top_class
        if same is not None and same < _GOOD_AGREEMENT * comparison.pictures:
            yield "int8 changes many of this model's answers; check --normalize, or convert it without --int8"
    for beside in (target.with_suffix(".txt"), target.with_suffix(".toml")):
        if beside.exists():
            yield f"{beside} lies beside the model, and the daemon prefers it to what is embedded"
