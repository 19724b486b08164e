"""`edged models`: shows what a running daemon serves."""

import click

from edged.cli.common import json_option, print_json, print_table, server_option, timeout_option
from edged.client import Client
from edged.protos import v1
from edged.protos.plain import plain
from edged.text import printable


@click.command()
@click.argument("name", required=False)
@server_option
@timeout_option
@json_option
def models(name: str | None, server: str | None, timeout: float | None, as_json: bool) -> None:
    """List a running daemon's models, or show one in full."""
    with Client(server) as client:
        statuses = [client.model(name, timeout)] if name else client.models(timeout)
    if as_json:
        print_json([plain(status) | {"state": _state(status)} for status in statuses])
        return
    print_table(
        ("Model", "Version", "State", "Tasks", "Engine"),
        ((s.name, s.version, _state(s), ", ".join(s.tasks), s.reason or _in_use(s)) for s in statuses),
    )
    for status in statuses:
        if status.refused_update:
            click.echo(printable(f"{status.name}: its newer files were refused: {status.refused_update}"))
    if name and statuses[0].signatures:
        _print_details(statuses[0])


def _state(status: v1.ModelStatus) -> str:
    return v1.ModelStatus.State.Name(status.state).lower()


def _in_use(status: v1.ModelStatus) -> str:
    return ", ".join(
        f"{e.engine} ({_counted(e.lanes, 'lane')} × {_counted(e.threads, 'thread')})"
        for e in status.engines
        if e.lanes
    )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _print_details(status: v1.ModelStatus) -> None:
    tensors = (
        (
            signature.name,
            side,
            t.name,
            t.dtype,
            list(t.shape),
            f"{t.scale:.6g} × (q {'+' if t.zero_point < 0 else '-'} {abs(t.zero_point)})" if t.scale else "",
        )
        for signature in status.signatures
        for side, ports in (("input", signature.inputs), ("output", signature.outputs))
        for t in ports
    )
    engines = (
        (
            f"{e.engine} as {e.rewrite}" if e.rewrite else e.engine,
            e.device,
            f"{e.milliseconds:.3g}" if e.milliseconds else "",
            list(e.batch_sizes) or "",
            e.note,
        )
        for e in status.engines
    )
    click.echo()
    print_table(("Signature", "Side", "Tensor", "Type", "Shape", "Quantisation"), tensors)
    click.echo()
    print_table(("Engine", "Device", "ms", "Batch sizes", "Note"), engines)
    for task, note in sorted(status.notes.items()):
        click.echo(printable(f"To {task}: {note}"))
    for task, reason in sorted(status.refusals.items()):
        click.echo(printable(f"Cannot {task}: {reason}"))
