"""`edged predict`: sends tensors or a picture to a running daemon and prints or saves the outputs."""

from __future__ import annotations

import json
import os
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edged.cli.common import json_option, model_option, print_json, print_table, server_option, timeout_option
from edged.cli.sources import is_picture
from edged.client import Client, Outputs, Tensor
from edged.errors import InvalidArgumentError
from edged.files import replacing
from edged.protos import v1
from edged.tensors import STRING

if TYPE_CHECKING:
    from edged.graph.form import Array


@click.command()
@click.argument("inputs", metavar="[NAME=]FILE...", nargs=-1, required=True)
@model_option
@click.option("--signature", metavar="NAME", default="", help="Which of the model's signatures to run.")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the outputs as this .npz file.",
)
@server_option
@timeout_option
@json_option
def predict(
    inputs: tuple[str, ...],
    model: str,
    signature: str,
    output: Path | None,
    server: str | None,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Run tensors or a picture through a model in a running daemon.

    A FILE is a .npy array, a .npz of arrays by name, or JSON: nested lists, or an object of them by name.
    NAME= says which input an array is, where the model has several. A picture file is prepared by
    the daemon, as for classify.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy starts a spinning thread for each core
    import numpy as np

    with Client(server) as client:
        results = _run(client, inputs, model, signature, timeout)
    arrays = {name: _printable(tensor) for name, tensor in results.items()}
    if output:
        try:
            with replacing(output) as file, zipfile.ZipFile(file, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w") as member:
                        np.save(member, array)
        except OSError as error:
            raise click.FileError(str(output), error.strerror) from error
    if as_json:
        print_json({name: _plain(results[name], array) for name, array in arrays.items()})
        return
    previews = (
        np.array2string(a.reshape(-1), 200, precision=4, threshold=10, edgeitems=4) for a in arrays.values()
    )
    rows = (
        (t.name, t.dtype, list(t.shape), text) for t, text in zip(results.values(), previews, strict=True)
    )
    print_table(("Output", "Type", "Shape", "Values"), rows)


def _run(
    client: Client, inputs: tuple[str, ...], model: str, signature: str, timeout: float | None
) -> Outputs:
    if len(inputs) == 1 and is_picture(inputs[0]):
        try:
            return client.predict(inputs[0], model=model, signature=signature, timeout=timeout)
        except OSError as error:
            raise click.FileError(inputs[0], error.strerror) from error
    given: dict[str, Any] = {}
    for argument in inputs:
        for name, values in _read(argument).items():
            if given.setdefault(name, values) is not values:
                raise InvalidArgumentError(
                    f"{argument}: an earlier file is for the same input; write NAME=FILE"
                )
    status = client.model(model, timeout)
    tensors = {name: _typed(name, values, status, signature) for name, values in given.items()}
    return client.predict(tensors, model=model, signature=signature, timeout=timeout)


def _read(argument: str) -> dict[str, Any]:
    import numpy as np

    is_named = "=" in argument and not Path(argument).exists()
    name, file = argument.split("=", 1) if is_named else ("", argument)
    try:
        content = json.loads(Path(file).read_bytes()) if file.lower().endswith(".json") else np.load(file)
        arrays = dict(content) if hasattr(content, "keys") else {"": content}
    except OSError as error:
        raise click.FileError(file, error.strerror) from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        cause = (
            error
            if isinstance(error, json.JSONDecodeError)
            else "expected a .npy, .npz or .json file of numbers, or one picture alone"
        )
        raise InvalidArgumentError(f"cannot read {file}: {cause}") from error
    if name and len(arrays) != 1:
        raise InvalidArgumentError(
            f"{file} holds {len(arrays)} arrays; leave out {name}= to send them by name"
        )
    return {name or own_name: values for own_name, values in arrays.items()}


def _typed(name: str, values: Any, status: v1.ModelStatus, signature: str) -> Array:
    """JSON has no types and NumPy's defaults are wide, so take the input's type if no harm comes."""
    import numpy as np

    ports = (port for each in status.signatures if signature in ("", each.name) for port in each.inputs)
    dtype = next((port.dtype for port in ports if name in ("", port.name)), STRING)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InvalidArgumentError(f"the lists of input {name!r} differ in length") from error
    if array.dtype.kind == "O":
        raise InvalidArgumentError(f"input {name!r} holds values that are neither all numbers nor all text")
    if dtype == STRING or array.dtype.kind not in "biuf":
        return array
    # Bytes for a float input are most likely pixels that were never scaled; the daemon's refusal says so.
    if dtype.startswith("float"):
        return array if array.dtype.itemsize == 1 else array.astype(dtype)
    return converted if np.array_equal(converted := array.astype(dtype), array) else array


def _printable(tensor: Tensor) -> Array:
    import numpy as np

    return (
        np.char.decode(tensor.numpy().astype(bytes), "utf-8", "replace")
        if tensor.dtype == STRING
        else tensor.numpy()
    )


def _plain(tensor: Tensor, array: Array) -> dict[str, object]:
    import numpy as np

    # JSON has no NaN or infinity.
    values = np.where(np.isfinite(array), array.astype(object), None) if array.dtype.kind == "f" else array  # type: ignore[call-overload]
    return {"dtype": tensor.dtype, "shape": tensor.shape, "values": values.tolist()}
