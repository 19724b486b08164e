"""Finds the files of the models that the user named: single files, folders, and installed names."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from edged.errors import ModelError
from edged.files import model_dir
from edged.settings.plain import nearest
from edged.text import printable, quoted
from edged.zoo.catalogue import ZOO

_VERSIONED = "model.tflite"


@dataclass(frozen=True)
class ModelFiles:
    name: str
    version: str
    path: Path
    toml: Path  # where its settings are, or would be
    label_files: tuple[Path, ...]  # where labels are looked for, unless the settings say


def discover(arguments: Iterable[str]) -> tuple[dict[str, ModelFiles], dict[str, str]]:
    """The models by name, and for each argument or name that gave none, why."""
    models: dict[str, ModelFiles] = {}
    problems: dict[str, str] = {}
    for argument in arguments:
        try:
            for files in _models_at(locate(argument)):
                first = models.setdefault(files.name, files)
                if first.path.resolve() != files.path.resolve():
                    problems[printable(str(files.path))] = (
                        f"{printable(str(first.path))} has that name; rename one"
                    )
        except (OSError, RuntimeError, ModelError) as error:  # RuntimeError: an unknown ~user
            problems[printable(argument)] = getattr(error, "strerror", None) or str(error)
    return models, problems


def needs_pull(argument: str) -> bool:
    return argument in ZOO and _existing(argument) is None


def locate(argument: str) -> Path:
    if path := _existing(argument):
        return path
    if argument in ZOO:
        raise ModelError(f"it is not installed; run `edged pull {argument}`")
    if _is_name(argument):
        raise ModelError(f"there is no such file, folder or zoo name; {nearest(argument, ZOO)}")
    raise ModelError("there is no such file or folder")


def _is_name(argument: str) -> bool:
    return "/" not in argument and not argument.lower().endswith(".tflite")


def _existing(argument: str) -> Path | None:
    installed = (model_dir() / f"{argument}.tflite", model_dir() / argument) if _is_name(argument) else ()
    return next((path for path in (Path(argument).expanduser(), *installed) if path.exists()), None)


def _models_at(path: Path) -> Iterator[ModelFiles]:
    if not path.is_dir():
        yield _single(path)
    elif _versions(path):
        yield _versioned(path)
    else:
        for child in sorted(path.iterdir()):
            if child.name.startswith("."):  # copies under way, and the shadows that macOS leaves
                continue
            if child.suffix.lower() == ".tflite" and not child.is_dir():
                yield _single(child)
            elif _is_model_folder(child):
                yield _versioned(child)


def _is_model_folder(path: Path) -> bool:
    try:
        return bool(_versions(path)) or (path / _VERSIONED).exists()
    except PermissionError:  # such as lost+found
        return False


def _single(path: Path) -> ModelFiles:
    return ModelFiles(printable(path.stem), "1", path, path.with_suffix(".toml"), (path.with_suffix(".txt"),))


def _versions(folder: Path) -> list[Path]:
    found = (file.parent for file in folder.glob(f"*/{_VERSIONED}"))
    return sorted((each for each in found if each.name.isdecimal()), key=lambda each: int(each.name))


def _versioned(folder: Path) -> ModelFiles:
    home = (folder, *_versions(folder))[-1]
    toml = home / "model.toml" if (home / "model.toml").exists() else folder / "model.toml"
    labels = tuple(place / name for place in (home, folder) for name in ("model.txt", "labels.txt"))
    version = "1" if home == folder else str(int(home.name))
    return ModelFiles(printable(folder.resolve().name), version, home / _VERSIONED, toml, labels)


def read_beside(path: Path, limit: int) -> bytes:
    """A small file that belongs to a model."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise ModelError(f"cannot read {quoted(path.name)}: {error.strerror}") from error
    if len(content) > limit:
        raise ModelError(f"{quoted(path.name)} is over the limit of {limit:,} bytes")
    return content
