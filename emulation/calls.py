"""Calls a function of the checkout on a board, and brings its result back."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from emulation.host import EmulationError

T = TypeVar("T")


def call(launch: Callable[..., subprocess.CompletedProcess[str]], function: Callable[[], T]) -> T:
    """`launch` is `user.run` or `board.boot` with all but the command and the shares given.

    Arguments are bound with functools.partial. They and the result are pickled, so they must not hold
    NumPy's types, whose pickles differ between versions. Paths among the arguments are made visible.
    """
    paths = [each for each in getattr(function, "args", ()) if isinstance(each, Path)]
    with tempfile.TemporaryDirectory(prefix="edged-call-") as scratch:
        folder = Path(scratch)
        (folder / "call").write_bytes(pickle.dumps(function))
        shares = [folder, *(path if path.is_dir() else path.parent for path in paths)]
        ended = launch(["python3", "-m", __name__, folder], shares=shares)
        if ended.returncode != 0:
            raise EmulationError(f"on the board, the call ended with status {ended.returncode}")
        result: T = pickle.loads((folder / "result").read_bytes())
        return result


if __name__ == "__main__":
    _folder = Path(sys.argv[1])
    (_folder / "result").write_bytes(pickle.dumps(pickle.loads((_folder / "call").read_bytes())()))
