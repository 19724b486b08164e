"""Where a network's weights come from: a PyTorch checkpoint in safetensors form, or a seed."""

import json
import math
from pathlib import Path
from typing import Protocol

import numpy as np

from edged.errors import ModelError
from edged.graph.form import Array, Shape


class Weights(Protocol):
    def layer(
        self, name: str, shape: Shape, norm: str | None, epsilon: float, gain: float
    ) -> tuple[Array, Array]:
        """A layer's kernel, of `shape` in PyTorch's order (outputs first), and its bias.

        `norm` names the batch norm behind the layer, to be folded in. `gain` is the factor by which
        the layer should scale its input's spread, where the weights are made up.
        """


class Checkpoint:
    """A safetensors file: the length of a JSON header, the header, then the arrays that it places."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            self._entries = json.loads(file.read(length))
        self._start = 8 + length

    def layer(
        self, name: str, shape: Shape, norm: str | None, epsilon: float, gain: float
    ) -> tuple[Array, Array]:
        kernel = self._array(f"{name}.weight", shape)
        if norm is None:
            return kernel, self._array(f"{name}.bias", shape[:1])
        gamma, beta, mean, variance = (
            self._array(f"{norm}.{part}", shape[:1]).astype(np.float64)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + epsilon)
        kernel *= scale.reshape(-1, 1, 1, 1)
        return kernel, beta - mean * scale

    def _array(self, name: str, shape: Shape) -> Array:
        entry = self._entries.get(name)
        found = entry and (entry["dtype"], tuple(entry["shape"]))
        if found != ("F32", shape):
            raise ModelError(f"{self._path} holds {found or 'nothing'} as {name}; expected F32 of {shape}")
        # Read rather than mapped, so that the checkpoint is never in memory beside the model.
        offset = self._start + entry["data_offsets"][0]
        return np.fromfile(self._path, "<f4", math.prod(shape), offset=offset).reshape(shape)


class Seeded:
    """Random weights under which a signal neither dies nor blows up on its way through a network."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def layer(
        self, name: str, shape: Shape, norm: str | None, epsilon: float, gain: float
    ) -> tuple[Array, Array]:
        kernel = self._random.random((shape[0], math.prod(shape[1:])), np.float32) - np.float32(0.5)
        if shape[1] > 3:
            # A filter that sums to zero drops the offset that ReLU adds, as batch norm would. Otherwise
            # that offset drowns the signal, and deep layers give the same answer for every input.
            kernel -= kernel.mean(axis=1, keepdims=True)
        else:
            gain *= 0.85  # depthwise, or on pixels: summing to zero would keep only edges, so offsets pass
        kernel *= gain / np.linalg.norm(kernel, axis=1, keepdims=True)
        return kernel.reshape(shape), self._random.uniform(0, 0.3, shape[0])
