"""Small graphs, and LiteRT's answers for them."""

import numpy as np
from hypothesis import strategies as st

from edged.engines.contract import Program, run
from edged.engines.tflite import TfliteEngine
from edged.graph.builder import Builder


def answer(graph, inputs, path=None):
    return run(TfliteEngine().load(Program(lambda: graph, path)), inputs)


def noise(graph, seed=0):
    random = np.random.RandomState(seed)
    return [
        (random.standard_normal(t.shape) if t.dtype == "float32" else random.randint(0, 100, t.shape)).astype(
            t.dtype
        )
        for t in graph.inputs
    ]


def classifier(seed=0, classes=3):
    random = np.random.RandomState(seed)
    net = Builder()
    x = net.conv(net.input((1, 8, 8, 3)), random.randn(4, 3, 3, 3), random.randn(4), 2, (1, 1), "RELU")
    x = net.reshape(net.mean(x, keep_dims=True), (1, 4))
    return net.graph(net.softmax(net.dense(x, random.randn(classes, 4), random.randn(classes))))


@st.composite
def graphs(draw):
    """A chain of the builder's layers, of any small shape."""
    random = np.random.RandomState(draw(st.integers(0, 1000)))
    small = st.integers(1, 6)
    net = Builder()
    x = net.input((1, draw(small), draw(small), draw(small)), draw(st.text("abé/:", min_size=1)))
    kinds = st.sampled_from(["conv", "depthwise", "max", "average", "add", "gate", "concat"])
    for kind in draw(st.lists(kinds, min_size=1, max_size=5)):
        size, stride, channels = draw(st.sampled_from([1, 3])), draw(st.integers(1, 2)), x.shape[3]
        padding = draw(st.sampled_from(["SAME", (size // 2, size // 2)]))
        activation = draw(st.sampled_from(["NONE", "RELU6", "HARD_SWISH"]))
        if kind == "conv":
            kernel = random.randn(draw(small), size, size, channels)
            x = net.conv(x, kernel, random.randn(len(kernel)), stride, padding, activation)
        elif kind == "depthwise":
            kernel = random.randn(1, size, size, channels * draw(st.integers(1, 2)))
            x = net.depthwise(x, kernel, random.randn(kernel.shape[3]), stride, padding, activation)
        elif kind in ("max", "average"):
            x = getattr(net, f"{kind}_pool")(x, 3, stride, draw(st.sampled_from(["SAME", (1, 1)])))
        elif kind == "add":
            x = net.add(x, random.randn(channels), activation)
        elif kind == "gate":
            x = net.mul(x, net.mean(x, keep_dims=True))
        else:
            x = net.concat([x, net.add(x, x)])
    return net.graph(x, net.dense(net.reshape(x, (1, x.size)), random.randn(2, x.size), random.randn(2)))


def mutations(content, count, seed=0):
    """Copies with a few bytes or one aligned word overwritten, as wrong offsets and lengths."""
    random = np.random.RandomState(seed)
    words = [0, 1, 4, 0xFFFF, 0x7FFFFFFF, 0xFFFFFFFF, 0xFFFFFFFC, len(content)]
    for _ in range(count):
        damaged = bytearray(content)
        if random.rand() < 0.5:
            for position in random.randint(0, len(content), random.randint(1, 4)):
                damaged[position] = random.randint(256)
        else:
            position = 4 * random.randint(len(content) // 4)
            damaged[position : position + 4] = words[random.randint(len(words))].to_bytes(4, "little")
        yield bytes(damaged)
