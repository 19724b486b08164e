"""Draws what a request asks, and spoils some."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from benchmarks.soak.subjects import COUNTER, Question, Subject
from edged.settings.daemon import Settings
from edged.tensors import Tensor

_SPOILED, _SEVERAL, _PADDED = 0.05, 0.1, 0.002  # shares of the requests


@dataclass(frozen=True)
class Ask:
    """One request, whichever interface carries it."""

    subject: Subject
    questions: Sequence[Question]
    model: str
    pictures: Sequence[bytes]
    tensor: Tensor
    refusal: str = ""  # the status that a spoiled one is due


def draw(rng: Random, subject: Subject, takes_tensors: bool, takes_one: bool = False) -> Ask:
    is_several = rng.random() < _SEVERAL and subject.name != COUNTER and not takes_one
    questions = rng.choices(subject.questions, k=rng.randint(2, 8) if is_several else 1)
    pictures, first = [question.picture for question in questions], questions[0].tensor
    if rng.random() < _PADDED:  # as large as a phone's photo, with the same pixels
        pictures[0] = pictures[0].ljust(rng.randrange(1 << 20, 5 << 20), b"\0")
    data = b"".join(question.tensor.data for question in questions)
    tensor = replace(first, shape=(len(questions), *first.shape[1:]), data=data)
    ask = Ask(subject, questions, subject.name, pictures, tensor)
    if rng.random() >= _SPOILED:
        return ask
    if rng.random() < 0.2:
        return replace(ask, model=f"unknown-{rng.getrandbits(32)}", refusal="NOT_FOUND")
    if takes_tensors:
        spoiled = rng.choice(
            (
                replace(tensor, data=data[:-1]),
                replace(tensor, dtype="int64"),
                replace(tensor, shape=(*tensor.shape, 2)),
                replace(tensor, shape=(-1, *tensor.shape[1:])),
            )
        )
        return replace(ask, tensor=spoiled, refusal="INVALID_ARGUMENT")
    if rng.random() < 0.02 and not takes_one:
        return replace(ask, pictures=[b"x"] * (Settings.max_images + 1), refusal="RESOURCE_EXHAUSTED")
    place = rng.randrange(len(pictures))
    whole = questions[place].picture
    pictures[place] = rng.choice((whole[: len(whole) // 2], whole[:20], b"?" + rng.randbytes(500)))
    return replace(ask, refusal="INVALID_ARGUMENT")
