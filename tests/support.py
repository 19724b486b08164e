"""What tests need from outside the repository, and what happens when it is not there."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"


def shared(path):
    """A real model or picture. These belong to other people, so they live beside the checkout."""
    if not (SHARED / path).exists():
        pytest.skip(f"needs ../shared/{path}, beside the checkout")
    return SHARED / path


def missing_package(package):
    message = f"needs Debian's {package}: run `make system-packages`"
    pytest.fail(message) if os.environ.get("CI") else pytest.skip(message)


def program(name, package):
    return shutil.which(name) or missing_package(package)
