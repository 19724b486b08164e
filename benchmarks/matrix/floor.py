"""The floor: the decode and the engine alone, in one process with no server.

Run as a program, it answers the one pickled question on its standard input, which is the floor of a start.
"""

import pickle
import sys

from edged.engines.registry import open_engine
from edged.frames import Frame, Picture
from edged.graph.form import Array
from edged.serving.messages import Placement, Source
from edged.serving.worker.loading import load_runner
from edged.vision.decode import decode
from edged.vision.pixels import PixelWriter
from edged.vision.raw import shrink_frame


class Floor:
    def __init__(self, source: Source, placement: Placement) -> None:
        self._runner = load_runner(open_engine(placement.engine), source, placement)
        self._recipe = source.recipe
        self._pixels = source.recipe and PixelWriter(source.recipe)

    def run(self, given: Picture | Array) -> list[Array]:
        if isinstance(given, Picture):
            assert self._recipe and self._pixels
            small = (
                shrink_frame(given, self._recipe) if isinstance(given, Frame) else decode(given, self._recipe)
            )
            self._pixels.write(small, self._runner.input(0).reshape(-1))
        else:
            self._runner.write(0, given)
        return self._runner.run()


if __name__ == "__main__":
    source, placement, given = pickle.load(sys.stdin.buffer)
    Floor(source, placement).run(given)
