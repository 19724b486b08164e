"""Whether one picture gets one answer on a busy machine.

Busy loops run from before a cold start. Then fixed pictures are sent again and again, alone and in crowds.
It also counts how often the daemon wakes once it is idle.
"""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import psutil

from benchmarks.harness import FILE, IMAGES, MODELS
from benchmarks.harness.daemon import Daemon, serving
from benchmarks.harness.processes import family
from benchmarks.harness.report import Cells, conclude, show
from edged.client import Client

_USUAL = ("mobilenet_v2_uint8", "cifar_resnet_int8")
_IDLE_SECONDS = 20


@contextmanager
def _busy_loops(count: int, seconds: float) -> Iterator[None]:
    loop = f"import time\nend = time.monotonic() + {seconds}\nwhile time.monotonic() < end: pass"
    with ExitStack() as stack:
        for _ in range(count):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", loop])).kill)
        yield


def _answers(daemon: Daemon, pictures: Sequence[bytes], seconds: float) -> tuple[int, int]:
    """How many answers came, and how many pictures got more than one."""
    seen, count, end = defaultdict(set), 0, time.monotonic() + seconds
    with Client(daemon.grpc) as client:
        while time.monotonic() < end:
            with ThreadPoolExecutor(8 if count % (2 * len(pictures)) else 1) as callers:
                for number, classes in enumerate(callers.map(client.classify, pictures)):
                    seen[number].add(tuple((each.index, each.score) for each in classes))
            count += len(pictures)
    return count, sum(len(answers) > 1 for answers in seen.values())


def _wakes(daemon: Daemon) -> int:
    threads = (thread for process in family(daemon.process) for thread in process.threads())
    return sum(psutil.Process(thread.id).num_ctx_switches().voluntary for thread in threads)


@click.command(help=__doc__)
@click.argument("models", nargs=-1, type=FILE)
@click.option("--loops", default=5, type=click.IntRange(0, 32))
@click.option("--seconds", default=60.0, type=click.FloatRange(1, 3600))
def main(models: Sequence[Path], loops: int, seconds: float) -> None:
    pictures, misses = [path.read_bytes() for path in sorted(IMAGES.glob("labelled/*.JPEG"))], []

    def row(model: Path) -> Cells:
        with ExitStack() as loaded:
            loaded.enter_context(_busy_loops(loops, seconds + 600))
            with serving(model, {"m": ""}) as daemon:
                count, varied = _answers(daemon, pictures, seconds)
                loaded.close()
                time.sleep(2)
                before = _wakes(daemon)
                time.sleep(_IDLE_SECONDS)
                wakes, chosen = (_wakes(daemon) - before) * 60 // _IDLE_SECONDS, daemon.placement("m").title
        if varied:
            misses.append(f"on {model.stem}, a picture got more than one answer")
        return [model.stem, chosen, f"{count:,}", f"{varied} of {len(pictures)}", f"{wakes:,}"]

    header = ["Model", "On", "Requests", "Pictures with more than one answer", "Wakes a minute when idle"]
    show(header, map(row, models or [MODELS / f"{name}.tflite" for name in _USUAL]))
    conclude(f"Beside {loops} busy loops, for {seconds:g} s.", misses=misses)
