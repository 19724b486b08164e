"""Inception v3, without the auxiliary head that only training uses. Layers are named as in timm."""

from edged.graph.builder import Pair
from edged.graph.form import Tensor
from edged.zoo.layers import Layers

# Channels, window.
_Step = tuple[int, int | Pair]
_ACROSS, _DOWN = (1, 7), (7, 1)


def inception_v3(net: Layers, x: Tensor) -> Tensor:
    x = _unit(net, x, "Conv2d_1a_3x3", 32, 3, stride=2, padded=False)
    x = _unit(net, x, "Conv2d_2a_3x3", 32, 3, padded=False)
    x = net.max_pool(_unit(net, x, "Conv2d_2b_3x3", 64, 3), 3, 2)
    x = _unit(net, x, "Conv2d_3b_1x1", 80)
    x = net.max_pool(_unit(net, x, "Conv2d_4a_3x3", 192, 3, padded=False), 3, 2)
    for letter, pooled in zip("bcd", (32, 64, 64), strict=True):
        x = _fine_block(net, x, f"Mixed_5{letter}", pooled)
    x = _first_reduction(net, x, "Mixed_6a")
    for letter, width in zip("bcde", (128, 160, 160, 192), strict=True):
        x = _middle_block(net, x, f"Mixed_6{letter}", width)
    x = _second_reduction(net, x, "Mixed_7a")
    for letter in "bc":
        x = _coarse_block(net, x, f"Mixed_7{letter}")
    return net.logits(net.mean(x), "fc")


def _fine_block(net: Layers, x: Tensor, name: str, pooled: int) -> Tensor:
    branches = [
        _unit(net, x, f"{name}.branch1x1", 64),
        _chain(net, x, f"{name}.branch5x5", (48, 1), (64, 5)),
        _chain(net, x, f"{name}.branch3x3dbl", (64, 1), (96, 3), (96, 3)),
        _pooled(net, x, name, pooled),
    ]
    return net.concat(branches)


def _first_reduction(net: Layers, x: Tensor, name: str) -> Tensor:
    single = _unit(net, x, f"{name}.branch3x3", 384, 3, stride=2, padded=False)
    double = _chain(net, x, f"{name}.branch3x3dbl", (64, 1), (96, 3))
    double = _unit(net, double, f"{name}.branch3x3dbl_3", 96, 3, stride=2, padded=False)
    return net.concat([single, double, net.max_pool(x, 3, 2)])


def _middle_block(net: Layers, x: Tensor, name: str, width: int) -> Tensor:
    double: list[_Step] = [(width, 1), (width, _DOWN), (width, _ACROSS), (width, _DOWN), (192, _ACROSS)]
    branches = [
        _unit(net, x, f"{name}.branch1x1", 192),
        _chain(net, x, f"{name}.branch7x7", (width, 1), (width, _ACROSS), (192, _DOWN)),
        _chain(net, x, f"{name}.branch7x7dbl", *double),
        _pooled(net, x, name, 192),
    ]
    return net.concat(branches)


def _second_reduction(net: Layers, x: Tensor, name: str) -> Tensor:
    near = _unit(net, x, f"{name}.branch3x3_1", 192)
    near = _unit(net, near, f"{name}.branch3x3_2", 320, 3, stride=2, padded=False)
    far = _chain(net, x, f"{name}.branch7x7x3", (192, 1), (192, _ACROSS), (192, _DOWN))
    far = _unit(net, far, f"{name}.branch7x7x3_4", 192, 3, stride=2, padded=False)
    return net.concat([near, far, net.max_pool(x, 3, 2)])


def _coarse_block(net: Layers, x: Tensor, name: str) -> Tensor:
    def fork(y: Tensor, stem: str) -> Tensor:
        return net.concat([_unit(net, y, f"{stem}a", 384, (1, 3)), _unit(net, y, f"{stem}b", 384, (3, 1))])

    branches = [
        _unit(net, x, f"{name}.branch1x1", 320),
        fork(_chain(net, x, f"{name}.branch3x3", (384, 1)), f"{name}.branch3x3_2"),
        fork(_chain(net, x, f"{name}.branch3x3dbl", (448, 1), (384, 3)), f"{name}.branch3x3dbl_3"),
        _pooled(net, x, name, 192),
    ]
    return net.concat(branches)


def _pooled(net: Layers, x: Tensor, name: str, channels: int) -> Tensor:
    return _unit(net, net.average_pool(x, 3, 1, (1, 1)), f"{name}.branch_pool", channels)


def _chain(net: Layers, x: Tensor, name: str, *steps: _Step) -> Tensor:
    for number, (channels, size) in enumerate(steps, 1):
        x = _unit(net, x, f"{name}_{number}", channels, size)
    return x


def _unit(
    net: Layers,
    x: Tensor,
    name: str,
    channels: int,
    size: int | Pair = 1,
    stride: int = 1,
    padded: bool = True,
) -> Tensor:
    padding = None if padded else (0, 0)
    return net.unit(x, f"{name}.conv", f"{name}.bn", channels, size, stride, "RELU", padding, epsilon=1e-3)
