"""Makes a runner for one entry of a model file."""

from pathlib import Path

from edged.engines.contract import Engine, Program, Runner
from edged.graph.form import Graph
from edged.serving.messages import Placement, Source


def program(source: Source, rows: int = 1) -> Program:
    def read() -> Graph:
        # The schema bindings cost time and memory that an engine which takes files never needs.
        from edged.graph.describe import signatures
        from edged.graph.passes.batch import stack
        from edged.graph.reader import read_model

        graphs = {each.key: each.graph for each in signatures(read_model(Path(source.path)))}
        return stack(graphs[source.entry.signature], rows)

    return Program(read, Path(source.path) if rows == 1 and source.entry.is_main else None)


def load_runner(engine: Engine, source: Source, placement: Placement, rows: int = 1) -> Runner:
    runner = engine.load(program(source, rows), placement.device, placement.threads)
    if source.entry.resized:
        runner.resize([port.shape for port in source.entry.inputs])
    return runner
