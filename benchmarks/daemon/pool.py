"""Holds the pool's choices against fixed ones, and fails if one misses its goal.

MODELS are .tflite files; by default, the image networks in ../shared/models. One daemon serves each under
several names, with the default settings and with each engine and thread count fixed. Requests are noise, so
no decoding hides a bad choice.
"""

import json
import os
import time
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from statistics import mean, median

import click

from benchmarks.harness import FILE, MODELS
from benchmarks.harness.daemon import Daemon, serving
from benchmarks.harness.inputs import noise
from benchmarks.harness.load import all_answered, load, rows
from benchmarks.harness.report import Cells, conclude, figure, show
from benchmarks.harness.turns import alternate, repeat, timer
from edged.cli.loadgen import Report

_IMAGE_NETWORKS = (
    "cifar_resnet_int8 deeplabv3 mnist_mlp_float mnist_mlp_int8 mobilenet_v1_025_float mobilenet_v1_float "
    "mobilenet_v1_int8 mobilenet_v1_uint8 mobilenet_v2_dynrange mobilenet_v2_float mobilenet_v2_fp16 "
    "mobilenet_v2_int8 mobilenet_v2_uint8 mobilenet_v3_small_float movenet ssd_mobilenet_v1"
).split()
_PARTS = ("devices", "uint8", "fixed")
_IN_FLIGHT = 8
_SIMULATED = """
engine_options.faulty.devices.fast.row_seconds = 0.01
engine_options.steady.devices.slow.row_seconds = 0.03
"""


class _Comparisons:
    def __init__(self, rounds: int, seconds: float) -> None:
        self._rounds, self._seconds = rounds, seconds
        self.misses: list[str] = []

    def _turn(self, daemon: Daemon, model: Path, name: str, in_flight: int, length: int = 1) -> Report:
        time.sleep(0.1)  # the last one's threads may still spin
        return all_answered(load(daemon.grpc, rows(name, model), in_flight, length * self._seconds))

    def _rates(self, daemon: Daemon, model: Path, names: Iterable[str], length: int = 1) -> dict[str, float]:
        turns = {name: partial(self._turn, daemon, model, name, _IN_FLIGHT, length) for name in names}
        reports = alternate(turns, self._rounds)
        return {name: median(each.answers_per_second for each in reports[name]) for name in turns}

    def against_fixed(self, model: Path) -> Cells:
        fixed = {
            f"{engine}x{threads}": f"engines = ['{engine}']\nthreads = {threads}"
            for engine in ("tflite", "cpu")
            for threads in sorted({1, len(os.sched_getaffinity(0))})
        }
        with serving(model, variants := {"default": ""} | fixed) as daemon:
            alone = alternate(
                {name: partial(self._turn, daemon, model, name, 1) for name in variants}, self._rounds
            )
            rates, chosen = self._rates(daemon, model, variants), daemon.placement("default").title
        times = {name: 1000 * median(report.p50 for report in reports) for name, reports in alone.items()}
        quickest, busiest = min(fixed, key=times.__getitem__), max(fixed, key=rates.__getitem__)
        latency, throughput = times["default"] / times[quickest], rates["default"] / rates[busiest]
        if latency > 1.1 or throughput < 0.9:
            self.misses.append(f"{model.stem} is over a tenth behind its best fixed setting")
        ratios = f"{latency:.2f} of {quickest}", f"{throughput:.2f} of {busiest}"
        return [model.stem, chosen, figure(times["default"]), ratios[0], figure(rates["default"]), ratios[1]]

    def two_devices(self) -> Cells:
        model = MODELS / "mnist_mlp_int8.tflite"
        engines = {"fast": ["faulty"], "slow": ["steady"], "both": ["faulty", "steady"]}
        variants = {name: f"engines = {json.dumps(each)}\nmax_batch = 1" for name, each in engines.items()}
        with serving(model, variants, _SIMULATED) as daemon:
            fast, slow, both = self._rates(daemon, model, variants, length=5).values()
        if both < 0.9 * (fast + slow):
            self.misses.append("two devices give under 0.9 of their sum")
        return ["Requests/s", *map(figure, (fast, slow, both, both / (fast + slow)))]

    def against_litert(self, model: Path) -> Cells:
        """On one thread each: the daemon's own time in its engine, against a bare interpreter's `invoke`."""
        from ai_edge_litert.interpreter import Interpreter

        plain = Interpreter(model_path=str(model), num_threads=1)
        plain.allocate_tensors()
        plain.set_tensor(plain.get_input_details()[0]["index"], noise(model))

        def totals() -> tuple[float, float]:
            spent = daemon.metric("edged_stage_duration_seconds_sum", stage="infer")
            return spent, daemon.metric("edged_inferences_total")

        def in_engine() -> float:
            before = totals()
            self._turn(daemon, model, "default", 1)
            spent, runs = (now - then for then, now in zip(before, totals(), strict=True))
            return spent / runs

        with serving(model, {"default": "threads = 1"}) as daemon:
            turns = {"ours": in_engine, "theirs": lambda: mean(repeat(timer(plain.invoke), self._seconds))}
            ours, theirs = map(median, alternate(turns, 2 * self._rounds).values())
            chosen = daemon.placement("default").title
        if theirs / ours < 1.8:
            self.misses.append(f"{model.stem} is under 1.8 times as fast as on plain LiteRT")
        return [model.stem, chosen, figure(1000 * ours), figure(theirs / ours)]


@click.command(help=__doc__)
@click.argument("models", nargs=-1, type=FILE)
@click.option("--only", "parts", type=click.Choice(_PARTS), multiple=True, default=_PARTS)
@click.option("--rounds", default=5)
@click.option("--seconds", default=0.2, help="Of each turn.")
def main(models: Sequence[Path], parts: Sequence[str], rounds: int, seconds: float) -> None:
    models, compare = (
        models or [MODELS / f"{name}.tflite" for name in _IMAGE_NETWORKS],
        _Comparisons(rounds, seconds),
    )
    if "devices" in parts:
        show(["Simulated devices", "Fast", "Slow", "Both", "Of their sum"], [compare.two_devices()])
    if "uint8" in parts and (uint8 := [model for model in models if model.stem.endswith("_uint8")]):
        show(["Model", "On", "ms", "Times as fast as plain LiteRT"], map(compare.against_litert, uint8))
    if "fixed" in parts:
        header = ["The default", "On", "ms alone", "Against the best", "Requests/s", "Against the best"]
        show(header, map(compare.against_fixed, models))
    note = f"Medians of {rounds} alternating turns of {seconds:g} s, with 1 and with {_IN_FLIGHT} in flight."
    conclude(note, misses=compare.misses)
