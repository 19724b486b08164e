"""A peer's own Python environment, installed on first use and kept in the cache folder."""

import subprocess
import sys
import sysconfig
import venv
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import BenchmarkError
from edged.files import cache_dir


def environment(name: str, requirements: Sequence[str], unpack: Sequence[str] = ()) -> Path:
    """The folder of an environment with `requirements`, and with `unpack` less their dependencies.

    It gets the LiteRT and Pillow that edged runs on, so that the servers differ and the libraries do not.
    """
    folder = cache_dir() / "benchmarks" / f"{name}-python{sysconfig.get_python_version()}"
    requirements = [*requirements, *(f"{each}=={version(each)}" for each in ("ai-edge-litert", "pillow"))]
    wanted = "\n".join([sys.base_prefix, *requirements, *unpack])
    record = folder / "installed.txt"  # written last, so that an interrupted install is done again
    if not record.exists() or record.read_text() != wanted:
        print(f"Installing {name} into {folder}", file=sys.stderr)
        # The pip that comes with Python 3.11 finds no way through MLServer's dependencies.
        venv.create(folder, clear=True, symlinks=True, with_pip=True, upgrade_deps=True)
        _install(folder, requirements)
        if unpack:
            _install(folder, ["--no-deps", *unpack])
        record.write_text(wanted)
    return folder


def site_packages(folder: Path) -> Path:
    return Path(sysconfig.get_path("platlib", "venv", {"platbase": str(folder)}))


def _install(folder: Path, arguments: Sequence[str]) -> None:
    pip = [str(folder / "bin" / "python"), "-m", "pip", "install", "--quiet"]
    if subprocess.run([*pip, *arguments], stdout=sys.stderr).returncode:
        raise BenchmarkError(f"pip could not install {' '.join(arguments)}; leave it out with --servers")
