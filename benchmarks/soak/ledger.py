"""Judges every reply, and holds the daemon's own counts against the callers'."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.soak.asks import Ask
from benchmarks.soak.routes import UNNAMED, Reply
from benchmarks.soak.subjects import SPARE, SWAPPED

PATIENCE = 60.0  # seconds, after which a request or a reload counts as hung
LEFT, DROPPED = "left by the caller", "dropped for a newer frame"
RESTART, ABSENCE, SHORTAGE = (
    "a worker restarts",
    "the spare model is away",
    "a worker lacks descriptors or files",
)
_UNREAD = "no free file descriptor"  # such a request never reaches the daemon's counts


@dataclass(frozen=True)
class Sent:
    method: str
    ask: Ask
    at: float
    version: int  # of the swapped model: the newest that had answered by then
    timeout: float | None


class Ledger:
    def __init__(self) -> None:
        self.requests = 0
        self.outcomes: Counter[str] = Counter()
        self.answered: Counter[str] = Counter()  # by method
        self.upsets: Counter[str] = Counter()
        self.faults: list[str] = []
        self._version = 1
        self._until = dict.fromkeys((RESTART, ABSENCE, SHORTAGE), -math.inf)
        self._seen: Counter[tuple[str, str]] = Counter()  # by method and status
        self._unsure: Counter[str] = Counter()  # by method: those whose status the caller never learnt
        self._swapped_answers = 0

    @contextmanager
    def during(self, cause: str) -> Iterator[None]:
        """Requests that overlap this may get the statuses that it justifies."""
        self._until[cause] = math.inf
        yield
        self._until[cause] = time.monotonic()

    def send(self, method: str, ask: Ask, timeout: float | None = None) -> Sent:
        self.requests += 1
        return Sent(method, ask, time.monotonic(), self._version, timeout)

    def close(self, sent: Sent, reply: Reply) -> None:
        self.outcomes[reply.code] += 1
        if reply.code in (LEFT, UNNAMED, "DEADLINE_EXCEEDED") or _UNREAD in reply.message:
            self._unsure[sent.method] += 1
        elif reply.code != DROPPED:
            self._seen[sent.method, reply.code] += 1
        if reply.code == "OK":
            self.answered[sent.method] += 1
            fault = self._why_wrong(sent, reply)
            if sent.ask.model == SWAPPED:
                self._swapped_answers += 1
                self._version = max(self._version, reply.version)
        elif reply.code in (LEFT, DROPPED) or self._is_justified(sent, reply):
            return
        else:
            fault = f"{reply.code} without cause: {reply.message}"
        if fault:
            self.faults.append(f"{sent.method} of {sent.ask.model}: {fault}")

    def audit(self, metrics: str) -> None:
        """Nobody leaves a request to the swapped model, so its answers must add up exactly."""
        samples = [sample for each in text_string_to_metric_families(metrics) for sample in each.samples]
        counted: Counter[tuple[str, str]] = Counter()
        swapped = 0
        for sample in (sample for sample in samples if sample.name == "edged_requests_total"):
            counted[sample.labels["method"], sample.labels["code"]] += int(sample.value)
            if (sample.labels["model"], sample.labels["code"]) == (SWAPPED, "OK"):
                swapped += int(sample.value)
        if swapped != self._swapped_answers:
            self.faults.append(
                f"{swapped} answers of {SWAPPED} were counted, and {self._swapped_answers} came"
            )
        for (method, code), count in (self._seen - counted).items():
            self.faults.append(f"{count} of {method} that got {code} were not counted")
        surplus = counted - self._seen
        for method in {method for method, _ in self._seen}:
            extra = sum(count for (each, _), count in surplus.items() if each == method)
            if extra > self._unsure[method] or counted[method, "INTERNAL"]:
                self.faults.append(f"the daemon counted more of {method} than was sent: {surplus}")
        if waiting := sum(sample.value for sample in samples if sample.name == "edged_queue_depth"):
            self.faults.append(f"{waiting:.0f} jobs are still queued")

    def _why_wrong(self, sent: Sent, reply: Reply) -> str:
        ask = sent.ask
        if ask.refusal:
            return f"an answer, where {ask.refusal} was due"
        if ask.model == SWAPPED and reply.version < sent.version:
            return f"version {reply.version} answered after version {sent.version} had"
        if len(reply.answers) != len(ask.questions):
            return f"{len(reply.answers)} answers to {len(ask.questions)} inputs"
        for question, answer in zip(ask.questions, reply.answers, strict=True):
            if not ask.subject.is_right(question, reply.version, answer, reply.slack):
                return f"{answer[:2]}, where its engine alone gives {[each[:2] for each in question.answers]}"
        return ""

    def _is_justified(self, sent: Sent, reply: Reply) -> bool:
        due = {sent.ask.refusal} - {""}
        if sent.ask.model == SPARE and sent.at < self._until[ABSENCE]:
            due |= {"NOT_FOUND", "UNAVAILABLE"}
        if sent.at < self._until[SHORTAGE] and any(
            each in reply.message for each in ("no healthy engine", _UNREAD)
        ):
            due.add("UNAVAILABLE")
        if sent.timeout:
            if "deadline" in reply.message:
                due.add("RESOURCE_EXHAUSTED")
            if time.monotonic() - sent.at >= sent.timeout:
                due.add("DEADLINE_EXCEEDED")
            if sent.at < self._until[RESTART]:
                due.add("UNAVAILABLE")
        return reply.code in due or (reply.code == UNNAMED and bool(due))
