"""Makes a runner for one entry of a model file."""

from pathlib import Path

from edged.engines.contract import Engine, Program, Runner
from edged.graph.form import Graph
from edged.serving.messages import INT8, Placement, Source

# The schema bindings cost time and memory that an engine which takes files never needs, so imports wait.


def program(source: Source, rows: int = 1, rewrite: str = "") -> Program:
    def read() -> Graph:
        from edged.graph.describe import signatures
        from edged.graph.passes.batch import stack
        from edged.graph.reader import read_model

        graphs = {each.key: each.graph for each in signatures(read_model(Path(source.path)))}
        return stack(rewritten(graphs[source.entry.signature], rewrite), rows)

    is_the_file = rows == 1 and not rewrite and source.entry.is_main
    return Program(read, Path(source.path) if is_the_file else None)


def rewritten(graph: Graph, rewrite: str) -> Graph:
    from edged.graph.passes.int8 import reencode

    return reencode(graph) if rewrite == INT8 else graph


def load_runner(engine: Engine, source: Source, placement: Placement, rows: int = 1) -> Runner:
    runner = engine.load(program(source, rows, placement.rewrite), placement.device, placement.threads)
    if source.entry.resized:
        runner.resize([port.shape for port in source.entry.inputs])
    return runner
