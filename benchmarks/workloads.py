"""The pictures to send, their right answers, and the floor: what they cost with no server at all."""

import multiprocessing
import time
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from PIL import Image

from benchmarks.contract import ROOT, BenchmarkError, Classes

SHARED = ROOT.parent / "shared"

T = TypeVar("T")


@dataclass(frozen=True)
class Picture:
    path: Path
    jpeg: bytes
    probabilities: Sequence[float]  # LiteRT's, after a full decode

    def fits(self, classes: Classes) -> bool:
        """Whether this is its top five. A quicker decode moves scores a little and may swap a close pair."""
        if len(classes) != 5 or not all(label for _, label, _ in classes):
            return False
        index, _, score = classes[0]
        expected = self.probabilities[index]
        return expected >= max(self.probabilities) / 2 and abs(score - expected) <= 0.2


@dataclass(frozen=True)
class Workload:
    name: str
    pictures: Sequence[Picture]  # sent in turn


def load_workloads(model: Path, images: Sequence[Path]) -> list[Workload]:
    """One for each of `images`, a file or a folder of them; by default, 1080p frames and small photos."""
    groups = {str(path): sorted(path.iterdir()) if path.is_dir() else [path] for path in images}
    workloads = []
    for name, paths in (groups or _default_pictures()).items():
        jpegs = [path.read_bytes() for path in paths]
        try:
            answers = _apart(_probabilities, model, jpegs)
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise BenchmarkError(f"the peers' code cannot classify {name} with {model}: {error}") from error
        workloads.append(Workload(name, list(map(Picture, paths, jpegs, answers))))
    return workloads


def _default_pictures() -> dict[str, list[Path]]:
    if not SHARED.is_dir():
        raise BenchmarkError(
            f"the default pictures are in {SHARED}, which is missing; give some with --image"
        )
    photos = [path for path in sorted(SHARED.glob("images/labelled/*.JPEG")) if _size(path) == (500, 375)]
    return {"1080p frames": [SHARED / "images/scenes/cat_1080p.jpg"], "500 × 375 photos": photos}


def _size(path: Path) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.size


def floor(model: Path, workload: Workload, seconds: float) -> float:
    """CPU seconds for a picture: the tuned decode and LiteRT's invoke, in a loop on one thread."""
    return _apart(_floor, model, [picture.jpeg for picture in workload.pictures], seconds)


def _apart(function: Callable[..., T], *arguments: object) -> T:
    """Run it in a process of its own. With LiteRT loaded, the client would bear part of a server's PSS."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _probabilities(model: Path, jpegs: Sequence[bytes]) -> list[list[float]]:
    from benchmarks.user.classifier import Classifier

    classifier = Classifier(model, tuned=False)
    return [classifier.probabilities(jpeg).tolist() for jpeg in jpegs]


def _floor(model: Path, jpegs: Sequence[bytes], seconds: float) -> float:
    from benchmarks.user.classifier import Classifier

    classifier = Classifier(model, tuned=True)
    classifier.classify(jpegs[0])
    start = time.thread_time()
    done = 0
    while time.thread_time() < start + seconds:
        for jpeg in jpegs:
            classifier.fill(jpeg)
            classifier.invoke()
        done += len(jpegs)
    return (time.thread_time() - start) / done
