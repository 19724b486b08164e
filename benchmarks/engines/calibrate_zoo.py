"""Measures the calibrations in edged/zoo/calibrations, from which `edged pull NAME --int8` works.

Run it again when a test says that one of them no longer fits its graph.
"""

from pathlib import Path

import click

from edged.cli.progress import progress_bar
from edged.convert.agreement import Subject
from edged.convert.int8 import Calibrator
from edged.convert.pictures import find_files, read_pictures
from edged.files import model_dir
from edged.graph.quantize.operators import respell
from edged.graph.reader import read_model
from edged.zoo.catalogue import INT8
from edged.zoo.install import install
from edged.zoo.int8 import store
from edged.zoo.sources import find


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(list(INT8.values())))
def main(folder: Path, names: tuple[str, ...]) -> None:
    for name in names or INT8.values():
        with progress_bar(name) as progress:
            path = install(find(name), model_dir(), progress=progress).path
            subject, graph = Subject.read(path), respell(read_model(path).graph)
            pictures, _ = read_pictures(find_files(folder), subject.recipe, progress)
            calibration = Calibrator(graph, subject, pictures, progress).choose()
        stored = store(name, graph, calibration)
        click.echo(f"{stored}: {len(pictures)} pictures, {len(calibration.float_layers)} layers in float")
