"""Starts a daemon for a model, and times its starts and its answers in turns with their floors."""

import pickle
import resource
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

import grpc
import numpy as np

from benchmarks.engines.alone import Lane, reading_of, tasks_of, with_variants
from benchmarks.harness import BenchmarkError
from benchmarks.harness.daemon import Daemon, new_home, started
from benchmarks.harness.processes import cpu_clock, cpu_seconds
from benchmarks.harness.turns import alternate, repeat, timer
from benchmarks.matrix.cases import Case, install
from benchmarks.matrix.floor import prepare
from benchmarks.matrix.interfaces import INTERFACES, THEN, Answer, Ask, Asker, answer_in, python, unary
from edged.engines.opening import open_model
from edged.engines.registry import open_engine
from edged.frames import Frame, Picture
from edged.graph.form import Array
from edged.graph.formats import ONNX, TFLITE
from edged.graph.writer import write_model
from edged.serving.ipc.messages import Input, ModelSource
from edged.serving.store.reading import Reading

FLOOR, STARTS = "floor", ("cold", "warm")
ROUNDS = 3


@dataclass(frozen=True)
class Cost:
    """Milliseconds for one request."""

    elapsed: float
    cpu: float


@dataclass(frozen=True)
class Line:
    name: str
    costs: dict[str, Cost]  # by interface or kind of start, and the floor's


def measure(cases: Sequence[Case], engine: str, ways: Sequence[str], seconds: float) -> Iterator[Line]:
    """For cases that share their models."""
    first, interfaces = cases[0], [way for way in ways if way in INTERFACES]
    with new_home() as home:
        paths = [install(home, first.model, f"m{number}") for number in range(first.copies)]
        if first.then:
            install(home, first.then, THEN)
        given = first.make()
        ask = partial(Ask, case=first, model=paths[-1].stem, given=given, output="")
        with _serving(home, engine, ask) as (daemon, cold):
            placement = daemon.placement(paths[0].stem)
            for case in cases if interfaces else ():
                yield Line(case.name, _answers(daemon, case, paths, interfaces, seconds))
        if set(ways) & set(STARTS) and not first.then:
            with _serving(home, engine, ask, settles=False) as (_, warm), _read(paths[0]) as (_, source):
                pass
            floor = _start_floor(pickle.dumps((source, placement, given)))
            name = Path(first.model).name.removesuffix(TFLITE) + f" × {first.copies}" * (first.copies > 1)
            yield Line(name, {FLOOR: floor, **dict(zip(STARTS, (cold, warm), strict=True))})


@contextmanager
def _serving(
    home: Path, engine: str, ask: Callable[..., Ask], settles: bool = True
) -> Iterator[tuple[Daemon, Cost]]:
    """A daemon, and what it took from its launch to its first answer."""

    def has_answered() -> bool:
        try:
            with ExitStack() as stack:
                unary(ask(daemon, stack=stack)).send()
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise BenchmarkError(f"edged refused its first request: {error.details()}") from error
            return False
        return True

    start = time.perf_counter()
    with started(home, f'engines = ["{engine}"]') as daemon:
        daemon.wait_until(has_answered, "answer")
        cost = Cost(1000 * (time.perf_counter() - start), 1000 * cpu_seconds(daemon.process))
        if settles:
            daemon.settle()
        yield daemon, cost


def _start_floor(question: bytes) -> Cost:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    return _turn(
        partial(python, "benchmarks.matrix.floor", given=question, OPENBLAS_NUM_THREADS="1"), spent, 0
    )


@contextmanager
def _read(path: Path) -> Iterator[tuple[Reading, ModelSource]]:
    if path.suffix == ONNX:  # converted as the daemon does it, but outside its folder
        converted = path.parent.with_name(path.stem).with_suffix(TFLITE)
        if not converted.exists():
            converted.write_bytes(write_model(open_model(path)))
            shutil.copyfile(path.with_suffix(".toml"), converted.with_suffix(".toml"))
        path = converted
    with reading_of(path) as reading:
        yield reading, replace(reading.source(reading.facts.entries[0])[0], path=str(path))


def _lane(ask: Ask, path: Path, task: str) -> Lane:
    reading, source = ask.stack.enter_context(_read(path))
    placement = ask.daemon.placement(path.stem)
    chosen = tasks_of(reading, source, prepare(source, placement, ask.given)())[task]
    lane = Lane(open_engine(placement.engine), with_variants(source, reading, chosen), placement, chosen)
    return ask.stack.enter_context(closing(lane))


def _floor(ask: Ask, path: Path, source: ModelSource) -> Asker:
    """Classes and tensors take no work after the engine's. For the other tasks, it is the worker's code."""
    if ask.task in ("classify", "predict"):
        return Asker(
            prepare(source, ask.daemon.placement(path.stem), ask.given), lambda found: found[0].copy()
        )
    lane, options = _lane(ask, path, ask.task), {}
    if ask.case.then:
        lane.others, options = {THEN: _lane(ask, path.with_stem(THEN), "classify")}, {"then": THEN}
    picture = Input.of(ask.given) if isinstance(ask.given, Frame) else Input(ask.given)
    return Asker(partial(lane.answer, picture, **options), partial(answer_in, ask.task))


def _answers(
    daemon: Daemon, case: Case, paths: Sequence[Path], ways: Sequence[str], seconds: float
) -> dict[str, Cost]:
    given: Picture | Array = case.make()
    with ExitStack() as stack:
        _, source = stack.enter_context(_read(paths[0]))
        asks = [Ask(daemon, case, path.stem, given, source.entry.outputs[0].name, stack) for path in paths]
        askers = {FLOOR: [_floor(ask, path, source) for ask, path in zip(asks, paths, strict=True)]}
        for way in ways:
            if way.startswith("client") or not case.takes_argmax:
                askers[way] = list(filter(None, map(INTERFACES[way], asks)))
        for asker in (asker for way, each in askers.items() if way != "cli" for asker in each):
            asker.send()  # connects, and loads what waits for its first use
        expected = askers[FLOOR][0].read(askers[FLOOR][0].send())

        def turn(way: str, copies: Iterator[Asker]) -> Cost:
            reply = None

            def send() -> None:
                nonlocal reply
                reply = next(copies).send()

            cost = _turn(
                send, time.process_time if way == FLOOR else cpu_clock(daemon.process), seconds / ROUNDS
            )
            if way != FLOOR and not _is_right(askers[way][0].read(reply), case, expected):
                raise BenchmarkError(f"{case.name} was answered wrongly through {way}")
            return cost

        turns = alternate(
            {way: partial(turn, way, cycle(each)) for way, each in askers.items() if each}, ROUNDS
        )
    return {
        way: Cost(median(c.elapsed for c in each), median(c.cpu for c in each)) for way, each in turns.items()
    }


def _turn(send: Callable[[], object], clock: Callable[[], float], seconds: float) -> Cost:
    before = clock()
    times = repeat(timer(send), seconds)
    return Cost(1000 * median(times), 1000 * (clock() - before) / len(times))


def _is_right(answer: Answer, case: Case, expected: Answer) -> bool:
    if isinstance(answer, str) or isinstance(expected, str):
        return answer in case.right
    return bool(np.linalg.norm(answer.ravel() - expected.ravel()) <= 1e-4 * np.linalg.norm(expected))
