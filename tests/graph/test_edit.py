from dataclasses import replace

from edged.graph.builder import Builder
from edged.graph.edit import producers, prune, substitute
from edged.graph.form import Op
from tests.graph.support import classifier


def test_a_substitute_takes_every_place_of_the_original():
    graph = classifier()
    changes = {tensor: replace(tensor, name=f"new {tensor.name}") for tensor in graph.tensors()}
    assert substitute(graph, changes).tensors() == list(changes.values())


def test_pruning_drops_unused_results_and_keeps_what_feeds_state():
    net = Builder()
    x = net.input((1, 4))
    net.softmax(net.softmax(x))
    stored, result = net.mul(x, x), net.add(x, x)
    graph = net.graph(result)
    graph = prune(replace(graph, ops=(*graph.ops, Op("ASSIGN_VARIABLE", (stored,), ()))))
    assert [op.kind for op in graph.ops] == ["MUL", "ADD", "ASSIGN_VARIABLE"]
    assert producers(graph) == {stored: graph.ops[0], result: graph.ops[1]}
