"""How old a stream's answers get, and what cancelled streams leave: `python -m benchmarks.streams`."""

import asyncio
import time
from collections.abc import Iterator

import click

from benchmarks.cells import MIB
from benchmarks.contract import ROOT
from benchmarks.pool import MODELS, Daemon, serving
from benchmarks.processes import pss_alone
from edged.client import AsyncClient, Client
from edged.vision import SAMPLE

_MODEL = MODELS / "mobilenet_v1_025_float.tflite"
_CAMERA_RATE, _RUN_SECONDS = 30, 0.1
_SLOW = f'engines = ["faulty"]\ncores = 1\nengine_options.faulty.seconds = {_RUN_SECONDS}'
_AT_ONCE = 10


@click.command()
@click.option("--seconds", default=10.0, show_default=True, help="How long the camera runs.")
@click.option("--streams", default=5000, show_default=True, help="How many to cancel.")
def main(seconds: float, streams: int) -> None:
    jpeg = SAMPLE.read_bytes()
    with serving(
        _MODEL, {"slow": "max_batch = 1"}, _SLOW, PYTHONPATH=f"{ROOT}:{ROOT}/tests/plugins"
    ) as daemon:
        ages, dropped = _ages(daemon, jpeg, seconds)
    click.echo(
        f"{_CAMERA_RATE} frames a second into a model that manages {1 / _RUN_SECONDS:.0f}: "
        f"{len(ages)} answered, "
        f"{dropped} dropped, the oldest answer {max(ages) / _RUN_SECONDS:.2f} inference times old"
    )
    with serving(_MODEL, {"quick": ""}) as daemon:
        for done in range(0, streams + 1, streams // 5):
            asyncio.run(_cancel(daemon, jpeg, streams // 5))
            size, files = pss_alone(daemon.process) / MIB, daemon.process.num_fds()
            click.echo(f"After {done:,} cancelled streams: {size:.1f} MiB, {files} file descriptors")


def _ages(daemon: Daemon, jpeg: bytes, seconds: float) -> tuple[list[float], int]:
    start = time.monotonic()

    def camera() -> Iterator[bytes]:
        for number in range(round(seconds * _CAMERA_RATE)):
            time.sleep(max(start + number / _CAMERA_RATE - time.monotonic(), 0))
            yield jpeg

    ages, dropped = [], 0
    with Client(daemon.grpc) as client:
        for result in client.classify_stream(camera(), newest=True):
            if result.error:
                raise result.error
            ages.append(time.monotonic() - start - result.number / _CAMERA_RATE)
            dropped += result.dropped
    return ages, dropped


async def _cancel(daemon: Daemon, jpeg: bytes, count: int) -> None:
    """Each stream is left after its first answer, with more frames under way."""

    async def leave(times: int) -> None:
        for turn in range(times):
            stream = client.classify_stream([jpeg] * 4, newest=bool(turn % 2))
            await anext(stream)
            await stream.aclose()

    async with AsyncClient(daemon.grpc) as client:
        await asyncio.gather(*(leave(count // _AT_ONCE) for _ in range(_AT_ONCE)))


if __name__ == "__main__":
    main()
