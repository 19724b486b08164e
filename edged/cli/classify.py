"""`edged classify`: sends pictures to a running daemon and prints their labels."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import click

from edged.cli.common import (
    complain,
    json_option,
    model_option,
    print_json,
    print_table,
    server_option,
    timeout_option,
)
from edged.client import Class, Client, RequestError

_IN_FLIGHT = 8
_THE_FILES_FAULT = ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED", "INTERNAL")


@click.command()
@click.argument(
    "images", metavar="IMAGE...", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False)
)
@model_option
@click.option(
    "--top",
    metavar="K",
    default=5,
    type=click.IntRange(1, 2**31),
    help="Classes for each picture.  [default: 5]",
)
@server_option
@timeout_option
@json_option
def classify(
    images: tuple[Path, ...], model: str, top: int, server: str | None, timeout: float | None, as_json: bool
) -> None:
    """Label pictures with a running daemon.

    A bad file is reported and the rest carry on; the exit status is then 1.
    """

    def one(image: Path) -> list[Class] | Exception:
        try:
            return client.classify(image, top, model=model, timeout=timeout)
        except OSError as error:
            return OSError(error.strerror)
        except RequestError as error:
            if error.code not in _THE_FILES_FAULT:
                raise
            return RequestError(str(error), error.code)  # without the traceback, which holds the file

    with Client(server) as client, ThreadPoolExecutor(_IN_FLIGHT) as threads:
        together = list(zip(images, threads.map(one, images), strict=True))
        # Large photos can fill a small board's queue, so what was crowded out is sent again by itself.
        results = [(image, one(image) if _is_exhausted(result) else result) for image, result in together]
    answers = [(image, result) for image, result in results if not isinstance(result, Exception)]
    if as_json:
        print_json(
            [
                {"image": str(image), "error": str(result)}
                if isinstance(result, Exception)
                else {"image": str(image), "classes": list(map(asdict, result))}
                for image, result in results
            ]
        )
    elif answers:
        rows = (
            ("" if rank else image, f"{each.score:6.1%}", each.label or f"class {each.index}")
            for image, classes in answers
            for rank, each in enumerate(classes)
        )
        print_table(("Image", "Score", "Label"), rows)
    for image, result in results:
        if isinstance(result, Exception):
            complain(f"{image}: {result}")
    raise SystemExit(int(len(answers) < len(results)))


def _is_exhausted(result: object) -> bool:
    return isinstance(result, RequestError) and result.code == "RESOURCE_EXHAUSTED"
