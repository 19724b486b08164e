"""The pictures to send, their right answers, and the floor: what they cost with no server at all."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from benchmarks.harness import BenchmarkError
from benchmarks.harness.processes import apart
from benchmarks.serving.contract import Answer, Classes


class Question(Protocol):
    """A picture to send, and the right answer for it."""

    @property
    def path(self) -> Path: ...

    @property
    def data(self) -> bytes: ...

    @property
    def right(self) -> Answer: ...

    def fits(self, answer: Answer, /) -> bool: ...


@dataclass(frozen=True)
class Picture:
    path: Path
    data: bytes
    probabilities: Sequence[float]  # LiteRT's, after a full decode
    labels: Sequence[str]  # the model's

    @property
    def right(self) -> Classes:
        index = self.probabilities.index(max(self.probabilities))
        return [(index, self.labels[index], self.probabilities[index])]

    def fits(self, classes: Classes) -> bool:
        """Whether this is its top five. A quicker decode moves scores a little and may swap a close pair."""
        if len(classes) != 5 or any(label != self.labels[index] for index, label, _ in classes):
            return False
        index, _, score = classes[0]
        expected = self.probabilities[index]
        return expected >= max(self.probabilities) / 2 and abs(score - expected) <= 0.2


@dataclass(frozen=True)
class Workload:
    name: str
    pictures: Sequence[Question]  # sent in turn


def load_workloads(model: Path, images: Sequence[Path]) -> list[Workload]:
    """One for each of `images`, a file or a folder of them."""
    groups = {str(path): sorted(path.iterdir()) if path.is_dir() else [path] for path in images}
    return [load_workload(model, name, paths) for name, paths in groups.items()]


def load_workload(model: Path, name: str, paths: Sequence[Path]) -> Workload:
    files = [path.read_bytes() for path in paths]
    try:
        labels, answers = apart(_answers, model, files)
    except (OSError, ValueError) as error:
        raise BenchmarkError(f"the peers' code cannot classify {name} with {model}: {error}") from error
    return Workload(name, [Picture(*each, labels) for each in zip(paths, files, answers, strict=True)])


def floors(model: Path, workloads: Sequence[Workload], seconds: float) -> list[float]:
    """CPU seconds for a picture of each: the tuned decode and LiteRT's invoke, in a loop on one thread."""
    return apart(_floors, model, [[picture.data for picture in each.pictures] for each in workloads], seconds)


def _answers(model: Path, files: Sequence[bytes]) -> tuple[list[str], list[list[float]]]:
    from benchmarks.user.classifier import Classifier

    classifier = Classifier(model, tuned=False)
    return classifier.labels, [classifier.probabilities(file).tolist() for file in files]


def _floors(model: Path, groups: Sequence[Sequence[bytes]], seconds: float) -> list[float]:
    from benchmarks.user.classifier import Classifier

    classifier = Classifier(model, tuned=True)

    def floor(files: Sequence[bytes]) -> float:
        classifier.classify(files[0])
        start = time.thread_time()
        done = 0
        while time.thread_time() < start + seconds:
            for file in files:
                classifier.fill(file)
                classifier.invoke()
            done += len(files)
        return (time.thread_time() - start) / done

    return [floor(files) for files in groups]
