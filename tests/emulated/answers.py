"""What a daemon on a board must answer: the same as one on the host, which runs LiteRT."""

from functools import partial

import pytest

from benchmarks.harness.processes import free_address
from emulation.calls import call
from tests.emulated import probes


def check_daemon(launch, picture, *models, tolerance, engines=("cpu",)):
    """Serve the models with default settings, hold the answers against the host's, and return the visit."""
    address = free_address()
    flags = ("--engine", "tflite", "--grpc", address, "--http", free_address())
    expected = probes.visit(picture, *models, *flags, server=address).classes
    found = call(launch, partial(probes.visit, picture, *models))
    assert found.engines.keys() == {model.stem for model in models}, found.reasons
    assert all(used and used <= set(engines) for used in found.engines.values()), found.engines
    for name, (best, *_) in found.classes.items():
        wanted = expected[name][0]
        assert (best.index, best.label) == (wanted.index, wanted.label)
        assert best.score == pytest.approx(wanted.score, rel=tolerance)
    assert found.exit_status == 0
    return found
