"""What tests need from outside the repository, and what happens when it is not there."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"


def shared(path):
    """A real model or picture. These belong to other people, so they live beside the checkout."""
    if not (SHARED / path).exists():
        pytest.skip(f"needs ../shared/{path}, beside the checkout")
    return SHARED / path


def armel_root(build):
    """Not every Debian mirror has all of this architecture's packages."""
    try:
        return build()
    except subprocess.CalledProcessError as error:
        pytest.skip(f"needs an armel root, which could not be built from this mirror: {error}")


def missing_package(package):
    message = f"needs Debian's {package}: run `make system-packages`"
    pytest.fail(message) if os.environ.get("CI") else pytest.skip(message)


def program(name, package):
    return shutil.which(name) or missing_package(package)
