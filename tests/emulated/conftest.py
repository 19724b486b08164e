import os

import pytest

from emulation import roots


@pytest.fixture
def root():
    """Gives Debian's armhf root of a version. Emulation is slow, so the ordinary suite leaves it out."""
    if not os.environ.get("TEST_ARMV7"):
        pytest.skip("needs emulated boards: run `make test-armv7`")
    return roots.root
