"""Soaks a daemon with default settings.

Each round has its share of the requests, and every kind of reload and shortage. Workers are killed only in
the first half of the rounds, since a new worker would hide what the old one leaked. The seed fixes the
requests and the order of the upsets, but not how they interleave.
"""

import asyncio
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import count
from random import Random

import click
import grpc

from benchmarks.harness import MIB
from benchmarks.harness.daemon import Daemon, new_home, started
from benchmarks.harness.processes import family, pss_alone
from benchmarks.harness.report import conclude, progress, show
from benchmarks.soak.callers import Visit, connected
from benchmarks.soak.ledger import PATIENCE, Ledger
from benchmarks.soak.subjects import SWAPPED, Subject, install, subjects_in
from benchmarks.soak.upsets import Upset, Upsets
from edged.client import Client

_CONNECTIONS, _CALLERS_EACH = 4, 8
_KILLS = 4  # in a round
_MOST_FAULTS, _MOST_OVERTIME = 20, 5000


@dataclass(frozen=True)
class Holdings:
    """What all of the daemon's processes hold when it is at rest."""

    memory: int
    descriptors: int
    threads: int
    cache: int

    @classmethod
    def of(cls, daemon: Daemon) -> "Holdings":
        return cls(
            pss_alone(daemon.process),
            sum(process.num_fds() for process in family(daemon.process)),
            sum(process.num_threads() for process in family(daemon.process)),
            sum(path.lstat().st_size for path in (daemon.home / "cache").rglob("*")),
        )

    def __str__(self) -> str:
        return (
            f"{self.memory / MIB:.1f} MiB, {self.descriptors} file descriptors, {self.threads} threads, "
            f"{self.cache / MIB:.2f} MiB of cache"
        )


_ALLOWED_GROWTH = Holdings(memory=5 * MIB, descriptors=2, threads=4, cache=64 << 10)


async def _round(
    daemon: Daemon, ledger: Ledger, visits: Iterator[Visit], last: int, plans: Sequence[Sequence[Upset]]
) -> None:
    """Each plan's upsets are spread over the requests up to `last`. If they take longer, so does the load."""
    first = ledger.requests

    def goes_on() -> bool:
        limit = last if upsetting.done() else last + _MOST_OVERTIME
        return ledger.requests < limit and len(ledger.faults) < _MOST_FAULTS

    async def call() -> None:
        async def caller() -> None:
            while goes_on():
                await next(visits).make(daemon, line)

        async with connected(daemon) as line:
            await asyncio.gather(*(caller() for _ in range(_CALLERS_EACH)))

    async def upset(plan: Sequence[Upset]) -> None:
        for number, each in enumerate(plan):
            while ledger.requests < first + (last - first) * (number + 0.2) / len(plan) and goes_on():
                await asyncio.sleep(0.01)
            try:
                await asyncio.wait_for(each(), PATIENCE)
            except (TimeoutError, grpc.RpcError) as error:
                ledger.faults.append(f"the daemon did not get over {each.__name__}: {error!r}")
            ledger.upsets[each.__name__.replace("_", " ")] += 1

    upsetting = asyncio.gather(*map(upset, plans))
    await asyncio.gather(upsetting, *(call() for _ in range(_CONNECTIONS)))


async def _soak(
    daemon: Daemon, subjects: Sequence[Subject], token: str, seed: int, requests: int, rounds: int
) -> tuple[Ledger, dict[int, Holdings]]:
    ledger, rng, held = Ledger(), Random(seed), dict[int, Holdings]()
    visits = (Visit(f"{seed} {number}", subjects, ledger) for number in count())
    async with connected(daemon) as line:
        upsets = Upsets(daemon, line, ledger, next(each for each in subjects if each.name == SWAPPED), token)
        for number in range(rounds):
            kills = [upsets.kill] * (_KILLS if number < rounds / 2 else 0)
            await _round(
                daemon,
                ledger,
                visits,
                requests * (number + 1) // rounds,
                [upsets.reloads(rng, bool(kills)), kills],
            )
            if ledger.faults:
                return ledger, held
            if rounds > 1:
                await asyncio.to_thread(daemon.settle)
                await asyncio.sleep(2.1)  # freed memory is given back within two seconds
                held[ledger.requests] = Holdings.of(daemon)
                progress(f"After {ledger.requests:7,} requests: {held[ledger.requests]}")
    await asyncio.to_thread(daemon.settle)
    ledger.audit(daemon.get("/metrics"))
    if len(held) > 2:  # the first round only warms up
        _, second, *_, last = held.values()
        columns = zip(*map(astuple, (second, last, _ALLOWED_GROWTH)), strict=True)
        if any(end - start > allowed for start, end, allowed in columns):
            ledger.faults.append(f"from the second round on, it grew by more than {_ALLOWED_GROWTH}")
    return ledger, held


@click.command(help=__doc__)
@click.option("--requests", default=200_000, type=click.IntRange(1, 2_000_000))
@click.option("--rounds", default=10, type=click.IntRange(1), help="Growth takes three.")
@click.option("--seed", default=0)
@click.option("--only-tiny", is_flag=True, help="Leave out MobileNet and SSD.")
def main(requests: int, rounds: int, seed: int, only_tiny: bool) -> None:
    start = time.monotonic()
    with new_home() as home:
        install(home / "models", only_tiny)
        (token_file := home / "token").touch(0o600)
        token_file.write_text(token := secrets.token_hex())
        with started(home, f'admin_token_file = "{token_file}"') as daemon:
            daemon.settle()
            with Client(daemon.grpc) as client:
                chosen = {model.name: daemon.placement(model.name) for model in client.models()}
            subjects = subjects_in(daemon.folder, seed, chosen)
            for each in subjects:
                progress(f"{each.name}: {len(each.questions)} distinct inputs, on {chosen[each.name].title}")
            ledger, held = asyncio.run(_soak(daemon, subjects, token, seed, requests, rounds))
        log = daemon.log()
    ledger.faults += [f"the daemon logged {line}" for line in log.splitlines() if "Traceback" in line]
    if " stopping\n" not in log:  # the line goes on if it still counts requests
        ledger.faults.append("the daemon did not stop with nothing under way")
    if held:
        show(["After requests", "The daemon holds"], ([f"{done:,}", each] for done, each in held.items()))
    notes = [f"{ledger.requests:,} requests in {time.monotonic() - start:.0f} s, with seed {seed}."]
    for title, counts in (
        ("Answers", ledger.answered),
        ("Outcomes", ledger.outcomes),
        ("Upsets", ledger.upsets),
    ):
        notes.append(f"{title}: {', '.join(f'{name} {number:,}' for name, number in counts.most_common())}.")
    if ledger.faults:
        progress(f"The daemon's log ends:\n{log[-4000:]}")
    else:
        notes.append("Every answer was right, every status had its cause, and the daemon's counts add up.")
    conclude(*notes, misses=ledger.faults[:_MOST_FAULTS])
