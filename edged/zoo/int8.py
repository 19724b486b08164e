"""The calibrations that come with the zoo, so that its models can be quantised without pictures.

`python -m benchmarks calibrate-zoo` measures them. A file holds its figures in the order of the graph.
"""

import hashlib
import json
from pathlib import Path

import numpy as np

from edged.errors import ModelError
from edged.graph.form import Array, Graph, Tensor
from edged.graph.quantize.calibration import Calibration, activations
from edged.graph.quantize.encode import quantize
from edged.graph.quantize.operators import respell

FOLDER = Path(__file__).with_name("calibrations")


def in_int8(name: str, graph: Graph) -> Graph:
    graph = respell(graph)
    return quantize(graph, load(FOLDER / f"{name}.npz", graph))


def store(name: str, graph: Graph, calibration: Calibration, folder: Path = FOLDER) -> Path:
    """For a graph from `respell`."""
    tensors = activations(graph)

    def by_channel(values: dict[Tensor, Array]) -> dict[str, Array]:
        return {
            "has": np.array([tensor in values for tensor in tensors]),
            "all": np.concatenate([[], *(values[t] for t in tensors if t in values)]).astype(np.float16),
        }

    arrays = {
        "graph": np.array(_fingerprint(graph)),
        "ranges": np.array([calibration.ranges[tensor] for tensor in tensors], np.float32),
        "in_float": np.array([tensor in calibration.float_layers for tensor in tensors]),
    }
    for kind, values in (("means", calibration.means), ("gains", calibration.gains)):
        arrays |= {f"{part}_{kind}": array for part, array in by_channel(dict(values)).items()}
    np.savez_compressed(path := folder / f"{name}.npz", **arrays)  # type: ignore[arg-type]
    return path


def load(path: Path, graph: Graph) -> Calibration:
    tensors = activations(graph)
    with np.load(path) as arrays:
        if arrays["graph"] != _fingerprint(graph):
            raise ModelError(
                f"{path} was measured on another graph than edged now builds; pull the float model, "
                "and quantise it with `edged convert MODEL --int8 FOLDER`"
            )

        def marked(key: str) -> list[Tensor]:
            return [tensor for tensor, is_marked in zip(tensors, arrays[key], strict=True) if is_marked]

        def by_channel(kind: str) -> dict[Tensor, Array]:
            owners = marked(f"has_{kind}")
            ends = np.cumsum([tensor.shape[-1] for tensor in owners], dtype=int)
            return dict(zip(owners, np.split(arrays[f"all_{kind}"].astype(np.float32), ends), strict=False))

        ranges = dict(zip(tensors, map(tuple, arrays["ranges"].tolist()), strict=True))
        return Calibration(ranges, by_channel("means"), by_channel("gains"), frozenset(marked("in_float")))


def _fingerprint(graph: Graph) -> str:
    layout = [(op.kind, [tensor.shape for tensor in op.outputs]) for op in graph.ops]
    return hashlib.sha256(json.dumps(layout).encode()).hexdigest()
