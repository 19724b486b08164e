"""Layers that fetch their own weights, under the names that PyTorch's checkpoints give them."""

from edged.graph.builder import Builder, Padding, Pair
from edged.graph.form import Tensor
from edged.zoo.weights import Weights

CLASSES = 1000

# What makes up for the spread that each activation takes away, for seeded weights.
_GAINS = {"NONE": 1.0, "RELU": 1.55, "RELU6": 1.6, "HARD_SWISH": 1.6}


class Layers(Builder):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self._weights = weights

    def unit(
        self,
        x: Tensor,
        name: str,
        norm: str | None,
        channels: int | None,
        size: int | Pair = 1,
        stride: int = 1,
        activation: str = "NONE",
        padding: Padding | None = None,
        epsilon: float = 1e-5,
        gain: float = 1.0,
    ) -> Tensor:
        """Convolution, batch norm and activation. Depthwise if `channels` is None.

        By default it pads by half the window on every side.
        """
        height, width = (size, size) if isinstance(size, int) else size
        shape = (x.shape[3], 1, height, width) if channels is None else (channels, x.shape[3], height, width)
        kernel, bias = self._weights.layer(name, shape, norm, epsilon, gain * _GAINS[activation])
        padding = padding or (height // 2, width // 2)
        if channels is None:
            return self.depthwise(x, kernel.transpose(1, 2, 3, 0), bias, stride, padding, activation)
        return self.conv(x, kernel.transpose(0, 2, 3, 1), bias, stride, padding, activation)

    def logits(self, features: Tensor, name: str) -> Tensor:
        # Averaging over the image leaves little spread; the gain gives logits like a trained network's.
        kernel, bias = self._weights.layer(name, (CLASSES, features.shape[-1]), None, 0.0, gain=5.0)
        return self.dense(features, kernel, bias, name="logits")
