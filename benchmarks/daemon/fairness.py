"""What a model's callers still get while another model is flooded."""

import time
from collections.abc import Iterator
from functools import cache

from benchmarks.harness import MODELS
from benchmarks.harness.daemon import Daemon
from benchmarks.harness.inputs import sample_jpeg
from benchmarks.harness.load import load, pictures, rows
from benchmarks.harness.processes import spawned
from benchmarks.harness.report import Cells

TINY, LARGE = "cifar_resnet_int8", "mobilenet_v2_int8"
HEADER = (
    "A flood of",
    "To",
    "Deadlines",
    "The other's p50, ms",
    "p99, ms",
    "Share of its usual rate",
    "Failed",
)

_DEADLINE, _IN_FLIGHT = 0.5, 8
_LEAD_SECONDS = 0.3  # for the flood to fill its queue


@cache
def jpeg(model: str) -> bytes:
    return sample_jpeg((32, 32) if model == TINY else (500, 375))


def floods(daemon: Daemon, seconds: float, misses: list[str]) -> Iterator[Cells]:
    """The flood comes from another process, so that its event loop does not hold up the measuring one."""
    with spawned() as flooder:
        flooder.submit(load, daemon.grpc, pictures(TINY, jpeg(TINY)), 1, 0.1).result()
        for flooded, other, many in ((LARGE, TINY, 128), (TINY, LARGE, 4096)):
            own, picture = pictures(other, jpeg(other)), jpeg(flooded)
            capacity = load(daemon.grpc, own, _IN_FLIGHT, seconds).answers_per_second
            # Each has a deadline that is long enough for some to be accepted.
            for name, message, in_flight, deadline in (
                ("200 × 1 picture", pictures(flooded, picture), 200, 0.25),
                ("64 × 4 MiB", pictures(flooded, picture.ljust(4 << 20, b"\0")), 64, 2.0),
                ("4 × 256 pictures", pictures(flooded, picture, 256), 4, 2.0),
                (f"4 × {many:,} rows", rows(flooded, MODELS / f"{flooded}.tflite", many), 4, 2.0),
            ):
                for theirs, ours in ((None, None), (deadline, _DEADLINE)):
                    lasts = 2 * (seconds + _LEAD_SECONDS)
                    flooding = flooder.submit(load, daemon.grpc, message, in_flight, lasts, theirs)
                    time.sleep(_LEAD_SECONDS)
                    alone, crowded = (load(daemon.grpc, own, n, seconds, ours) for n in (1, _IN_FLIGHT))
                    failed = sum(report.calls - report.answers for report in (alone, crowded))
                    if not flooding.result().answers or failed or not alone.p99 <= _DEADLINE:
                        misses.append(f"a flood of {name} to {flooded} starved a model")
                    times = (f"{1000 * each:.0f}" for each in (alone.p50, alone.p99))
                    share = f"{crowded.answers_per_second / capacity:.0%}"
                    yield [name, flooded, "yes" if ours else "no", *times, share, failed]
