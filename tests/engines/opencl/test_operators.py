"""The seeded operator cases and the whole models that every engine is held to."""

import pytest

from edged.engines import conformance
from edged.engines.contract import Program
from edged.zoo.networks import NETWORKS, seeded
from tests.engines.models import MODELS, oracle, same_answer
from tests.engines.opencl.support import EXHAUSTIVE, assert_right
from tests.support import shared


def one_type_of_each_family():
    """Each case costs a compilation, so the families take turns among their types."""
    families = {}
    for name in conformance.CASES:
        families.setdefault(name.rpartition("-")[0], []).append(name)
    return [names[turn % len(names)] for turn, names in enumerate(families.values())]


@pytest.mark.parametrize("seed", range(4 if EXHAUSTIVE else 1))
@pytest.mark.parametrize("name", conformance.CASES if EXHAUSTIVE else one_type_of_each_family())
def test_operator(engine, name, seed):
    conformance.check(engine, name, seed, oracle())


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    "name", MODELS if EXHAUSTIVE else ["keywords_int8", "mnist_two_inputs", "split_concat"]
)
def test_model(engine, name):
    same_answer(engine, shared(f"models/{name}.tflite"), photos=200 if EXHAUSTIVE else 20)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", NETWORKS if EXHAUSTIVE else ["mobilenet_v2"])
def test_network(engine, name):
    program = Program(lambda: seeded(name, size=75 if name == "inception_v3" else 32))
    assert_right(engine, program)
