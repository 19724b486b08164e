import os
from functools import partial

import pytest

from emulation import roots
from tests.support import armel_root


@pytest.fixture
def root():
    """Gives the root of a Debian version. Emulation is slow, so it takes TEST_ARMV7=12,13 to use it."""

    def find(debian, architecture="armhf"):
        if str(debian) not in os.environ.get("TEST_ARMV7", "").split(","):
            pytest.skip(f"needs an emulated Debian {debian}: run `make test-armv7`")
        build = partial(roots.root, debian, architecture=architecture)
        return armel_root(build) if architecture == "armel" else build()

    return find
