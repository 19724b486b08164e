import os

import pytest

from edged.engines.opencl import OpenclEngine
from edged.errors import EngineUnavailableError
from tests.support import missing_package


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return os.environ.get("EDGED_CACHE_DIR") or tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _own_cache(cache, monkeypatch):
    monkeypatch.setenv("EDGED_CACHE_DIR", str(cache))


@pytest.fixture
def engine():
    """On the best device there is: PoCL, unless the machine has a GPU."""
    pytest.importorskip("pyopencl", reason="needs pyopencl: `pip install '.[opencl]'`")
    engine = OpenclEngine()
    try:
        engine.devices()
    except EngineUnavailableError:
        missing_package("pocl-opencl-icd")
    return engine


@pytest.fixture
def gpu(engine):
    return engine.open()
