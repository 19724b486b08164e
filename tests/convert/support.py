"""What the tests of `edged convert` share."""

import json
import os
from pathlib import Path

import pytest

os.environ.update(KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1")


def needs(package):
    return pytest.importorskip(package, reason="needs TensorFlow: `make test-convert` runs these")


def refusal(result):
    """The message of a run that failed and left no model, whole or partial, in the current folder."""
    assert result.exit_code == 1, result.output
    assert not list(Path().rglob("*.tflite*"))
    return result.output


def report(result):
    assert result.exit_code == 0, result.output
    return json.JSONDecoder().raw_decode(result.stdout, result.stdout.index("{"))[0]


def engines_that_run(found):
    """Of those that need no GPU."""
    return {verdict["engine"] for verdict in found["engines"] if verdict["runs"]} - {"opencl"}
