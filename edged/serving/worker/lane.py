"""What a lane does with a batch: decode, fill the input, run, and have each query read the outputs."""

import time
from contextlib import nullcontext
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image

from edged.engines.contract import Engine, Runner, run
from edged.errors import EdgedError, EngineError, InvalidArgumentError, ModelError, ResourceExhaustedError
from edged.graph.form import Array
from edged.serving.ipc.messages import Done, Item, Load, TensorLayout
from edged.serving.tasks.contract import Outputs, Query, Variant
from edged.serving.worker.allowance import Send
from edged.serving.worker.loading import load_runner, release_files
from edged.serving.worker.pictures import Decoded, Decoder
from edged.serving.worker.samples import sample, stacked
from edged.tensors import Tensor
from edged.vision.boxes import without_spare_rows
from edged.vision.decode import framing_of
from edged.vision.pixels import PixelWriter

Row = Image | list[Array]
Findings = list[list[Any] | EdgedError]  # for each item


class _Batch(NamedTuple):
    items: list[Item]
    findings: Findings
    send: Send
    states: dict[int, bytes]  # of the items that come from streams, by their number


class Runners:
    """The worker's side of an instance: one runner for each stack size, for one lane at a time."""

    def __init__(self, engine: Engine, load: Load, decoder: Decoder) -> None:
        self._engine, self._load, self._decoder = engine, load, decoder
        self._entry, self._recipe = load.source.entry, load.source.recipe
        self._pixels = PixelWriter(self._recipe) if self._recipe else None
        self._shapes = self._tried_shapes = tuple(port.shape for port in self._entry.inputs)
        self._sizing = None
        if any(
            port.free for port in self._entry.inputs if not (self._entry.takes_rows and port.free == (0,))
        ):
            from edged.serving.worker.sizing import Sizing  # its imports take memory that few models need

            self._sizing = Sizing(load, decoder.allowance, self._drop)
        self._variants = None
        if load.source.variants:
            from edged.serving.worker.variants import HeldVariants  # likewise

            self._variants = HeldVariants(engine, load, self._drop)
        self._runners = {stack.rows: self._open(stack.rows) for stack in load.stacks}

    def warm(self) -> None:
        """Run every runner, so that no request pays for a first time."""
        row = sample(self._load.source)
        for rows, runner in self._runners.items():
            run(runner, stacked([row] * rows))
        release_files(self._load.source, self._load.placement)

    def close(self) -> None:
        if self._sizing:
            with self._sizing.running():
                self._sizing.release()
        if self._variants:
            self._variants.close()
        for runner in self._runners.values():
            runner.close()

    def run(self, items: list[Item], send: Send) -> Done:
        findings: Findings = [[] for _ in items]
        decode_seconds = [0.0] * len(items)
        pictures: list[tuple[int, Row]] = []
        decoded: list[Decoded] = []
        in_variants = 0.0
        for number, item in enumerate(items):
            if not item.rows:
                findings[number], decode_seconds[number] = self._decoder.look(item, send)
        if numbers := [number for number, item in enumerate(items) if item.is_picture and item.rows]:
            assert self._recipe is not None
            decoded = self._decoder.decode(
                [items[number].inputs[0] for number in numbers], self._recipe, send
            )
            for number, (picture, seconds, _) in zip(numbers, decoded, strict=True):
                decode_seconds[number] = seconds
                if isinstance(picture, EdgedError):
                    findings[number] = picture
                elif variant := self._variant_for(items[number].query, picture):
                    findings[number], seconds = self._run_variant(variant, items[number].query, picture, send)
                    in_variants += seconds
                else:
                    pictures.append((number, picture))
        tensors = [(n, row) for n, item in enumerate(items) if not item.is_picture for row in _rows(item)]

        if self._variants and (pictures or tensors) and 1 not in self._runners:
            self._variants.make_room(send)
            self._runners[1] = self._open(1)
            release_files(self._load.source, self._load.placement)
        start, infer_seconds = time.perf_counter(), 0.0
        batch = _Batch(
            items, findings, send, {n: each.state for n, each in enumerate(items) if each.state is not None}
        )
        with self._sizing.running() if self._sizing else nullcontext():
            for rows in (pictures, tensors):
                done = 0
                while done < len(rows):
                    size = self._stack_for(len(rows) - done)
                    infer_seconds += self._run_stack(rows[done : done + size], size, batch)
                    done += size
        for number, (_, _, source) in zip(numbers, decoded, strict=True):
            if source:
                findings[number] = self._decoder.with_crops(findings[number], source, send)
        for number, state in batch.states.items():
            if isinstance(found := findings[number], list):
                found.append(state)
        reading = time.perf_counter() - start - infer_seconds
        return Done(findings, decode_seconds, infer_seconds + in_variants, reading)

    def _variant_for(self, query: Query, picture: Image) -> Variant | None:
        framing = framing_of(picture)
        return next((each for each in self._load.source.variants if each.takes(query, framing)), None)

    def _run_variant(
        self, variant: Variant, query: Query, picture: Image, send: Send
    ) -> tuple[list[Any] | EdgedError, float]:
        """The findings, and the seconds that it took once it was loaded."""
        assert self._variants is not None
        runner = self._variants.ready(variant, send)
        start = time.perf_counter()
        try:
            return runner.answer(query, picture), time.perf_counter() - start
        except EngineError as error:
            return EngineError(f"{self._load.placement.title} {error}"), time.perf_counter() - start

    def _open(self, rows: int) -> Runner:
        return load_runner(self._engine, self._load.source, self._load.placement, rows)

    def _stack_for(self, waiting: int) -> int:
        """The size that is cheapest for each row that it would really hold."""
        return min(self._load.stacks, key=lambda stack: stack.seconds / min(stack.rows, waiting)).rows

    def _run_stack(self, rows: list[tuple[int, Row]], size: int, batch: _Batch) -> float:
        """Adds to the findings, and gives the seconds that the engine took."""
        items, findings, start = batch.items, batch.findings, time.perf_counter()
        try:
            arrays = without_spare_rows(self._infer(rows, size, batch), self._entry)
        except (InvalidArgumentError, ResourceExhaustedError) as error:
            if size > 1:  # find out whose fault it is
                return sum(self._run_stack([row], 1, batch) for row in rows)
            findings[rows[0][0]] = type(error)(str(error))
            return time.perf_counter() - start
        seconds, first = time.perf_counter() - start, 0
        outputs = Outputs(arrays, size, self._entry, self._recipe, None)
        # A tensor can hold anything, but no picture makes a sound model give NaN.
        has_nan = not isinstance(rows[0][1], list) and _has_nan(arrays)
        for number, group in groupby(rows, itemgetter(0)):
            own = [row for _, row in group]
            if isinstance(found := findings[number], list):
                try:
                    part = outputs if size == 1 else outputs.part(first, len(own))
                    if has_nan and _has_nan(part.arrays):
                        raise EngineError(f"{self._load.placement.title} gave NaN for this picture")
                    if not isinstance(own[0], list):
                        part = Outputs(*part[:-1], framing_of(own[0]))
                    found += items[number].query.read(part)
                except EdgedError as error:
                    findings[number] = type(error)(str(error))
            first += len(own)
        return seconds

    def _infer(self, rows: list[tuple[int, Row]], size: int, batch: _Batch) -> list[Array]:
        number, first = rows[0]
        runner = self._runners[size] if size > 1 else self._runner_for(first, batch.send)
        self._fill(runner, [row for _, row in rows], size)
        if batch.states.get(number):
            runner.resume(batch.states[number])
        outputs = runner.run()
        if number in batch.states:
            if (state := runner.state()) is None:
                raise ModelError(
                    f"{self._load.placement.title} cannot keep the model's state; name another engine"
                )
            batch.states[number] = state
        return outputs

    def _runner_for(self, row: Row, send: Send) -> Runner:
        """The one for a single row, ready for its shapes."""
        shapes = tuple(each.shape for each in row) if isinstance(row, list) else self._tried_shapes
        if self._entry.remembers and 1 in self._runners and self._runners[1].state() is None:
            self._drop()  # only loading it again resets it
        if self._sizing and shapes != self._tried_shapes:
            self._sizing.admit(shapes, shapes != self._shapes, self._decoder.limits.max_answer, send)
        if 1 not in self._runners:
            self._runners[1] = self._open(1)
        if shapes != self._shapes:
            self._shapes = ()  # unknown, should this fail half-way
            self._runners[1].resize(shapes)
            self._shapes = shapes
        return self._runners[1]

    def _drop(self) -> None:
        if runner := self._runners.pop(1, None):
            runner.close()
        self._shapes = self._tried_shapes

    def _fill(self, runner: Runner, rows: list[Row], size: int) -> None:
        if pictures := [row for row in rows if not isinstance(row, list)]:
            assert self._pixels is not None
            self._pixels.fill(runner, pictures, size)
            return
        for index, column in enumerate(zip(*(row for row in rows if isinstance(row, list)), strict=True)):
            if size == 1:
                runner.write(index, column[0])
            else:
                for values, target in zip(column, runner.input(index).reshape(size, -1), strict=False):
                    target[...] = values.reshape(-1)


def _has_nan(arrays: list[Array]) -> bool:
    return any(each.dtype.kind == "f" and each.size and np.isnan(each.max()) for each in arrays)


def _rows(item: Item) -> list[Row]:
    arrays = [
        Tensor("", layout.dtype, (item.rows, *layout.shape), data).numpy()
        for data, layout, *_ in item.inputs
        if isinstance(layout, TensorLayout)
    ]
    return [[array[row, ...] for array in arrays] for row in range(item.rows)]
