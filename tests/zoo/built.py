"""The zoo's real models, kept in the user's own model folder so that each is downloaded once."""

from functools import cache

import pytest

from edged.errors import UnavailableError
from edged.files import model_dir
from edged.zoo.install import install
from edged.zoo.sources import find

# Read on import, before any test points EDGED_MODEL_DIR elsewhere.
FOLDER = model_dir()


@cache
def _pull(name):
    try:
        return install(find(name), FOLDER).path
    except UnavailableError as error:
        return error


def built(name):
    """The path of a zoo model; skips the test where it cannot be downloaded."""
    result = _pull(name)
    if isinstance(result, UnavailableError):
        pytest.skip(f"needs {name} from the network: {result}")
    return result
