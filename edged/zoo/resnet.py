"""ResNet50, with the stride on each block's 3 × 3 layer ("v1.5"). Layers are named as in timm."""

from edged.graph.form import Tensor
from edged.zoo.layers import Layers

_STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))  # width, blocks


def resnet50(net: Layers, x: Tensor) -> Tensor:
    x = net.unit(x, "conv1", "bn1", 64, 7, 2, "RELU")
    x = net.max_pool(x, 3, 2, (1, 1))
    for stage, (width, blocks) in enumerate(_STAGES, 1):
        for block in range(blocks):
            x = _bottleneck(net, x, f"layer{stage}.{block}", width, 2 if stage > 1 and block == 0 else 1)
    return net.logits(net.mean(x), "fc")


def _bottleneck(net: Layers, x: Tensor, name: str, width: int, stride: int) -> Tensor:
    y = net.unit(x, f"{name}.conv1", f"{name}.bn1", width, activation="RELU")
    y = net.unit(y, f"{name}.conv2", f"{name}.bn2", width, 3, stride, "RELU")
    y = net.unit(y, f"{name}.conv3", f"{name}.bn3", 4 * width, gain=0.4)
    if x.shape != y.shape:
        x = net.unit(x, f"{name}.downsample.0", f"{name}.downsample.1", 4 * width, stride=stride, gain=1.3)
    return net.add(x, y, "RELU")
