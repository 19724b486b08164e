"""The checks themselves: they must catch an engine that is wrong."""

import subprocess
import sys

import numpy as np
import pytest

from edged.engines.conformance import check, generate
from edged.engines.contract import CPU
from edged.engines.reference import ReferenceEngine
from edged.engines.reference.engine import ReferenceRunner
from edged.graph.form import Model
from edged.graph.writer import write_model
from tests.engines.models import same_answer
from tests.support import ROOT, shared


def spoiled(spoil):
    """An engine whose first output is spoil(that output, the first output of its first run)."""

    class Runner(ReferenceRunner):
        first = None

        def run(self):
            output, *others = super().run()
            self.first = output.copy() if self.first is None else self.first
            return [spoil(output, self.first), *others]

    class Engine(ReferenceEngine):
        def load(self, program, device=CPU, threads=1):
            return Runner(program.graph)

    return Engine()


@pytest.mark.parametrize(
    ("name", "spoil", "complaint"),
    [
        ("conv-float32", lambda x, _: x * np.float32(1.001), "first run.* off by 0.001 of its norm"),
        ("conv-float32", lambda x, _: x * np.nan, "off by"),
        ("conv-float32", lambda x, _: x[None], r"is float32\[1, "),
        ("conv-float32", lambda x, _: x.astype(np.float64), "is float64"),
        ("conv-float32", lambda _, first: first, "second run"),
        ("conv-int8", lambda x, _: x ^ 2, "off by 2 steps, where 1 is allowed"),
        ("arg_max-int8", lambda x, _: x ^ 1, "off by 1 steps, where 0 is allowed"),
    ],
)
def test_a_wrong_answer_fails_with_the_case_described(name, spoil, complaint):
    with pytest.raises(AssertionError, match=complaint) as failure:
        check(spoiled(spoil), name, 3, ReferenceEngine())
    assert f"case {name}, seed 3" in str(failure.value)
    assert f"= {generate(name, 3).graph.ops[0].kind}(input0" in str(failure.value)


def test_one_step_is_the_same_answer():
    check(spoiled(lambda x, _: x ^ 1), "conv-int8", 3, ReferenceEngine())


def test_a_seed_fixes_the_case():
    first, again, other = (write_model(Model(generate("branches-int8", seed).graph)) for seed in (1, 1, 2))
    assert first == again != other


def test_the_cases_need_no_test_library():
    code = "import sys, edged.engines.conformance; print({'pytest', 'hypothesis', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("name", "spoil", "complaint"),
    [
        ("mnist_mlp_float", lambda x, _: x * np.float32(1.001), "relative error"),
        ("mnist_mlp_float", lambda x, _: x * np.nan, "NaN"),
        ("mnist_mlp_int8", lambda _, first: first, "another top class"),
        ("mnist_mlp_int8", lambda x, _: x // 2, "at the median"),
        ("ssd_mobilenet_v1", lambda x, _: x + np.float32(0.05), "boxes differ"),
        ("movenet", lambda x, _: x + np.float32(0.04), "keypoints differ"),
    ],
)
def test_a_wrong_whole_model_fails(name, spoil, complaint):
    photos = 10 if name.startswith("mnist") else 1
    with pytest.raises(AssertionError, match=complaint):
        same_answer(spoiled(spoil), shared(f"models/{name}.tflite"), photos=photos)
