"""Plug-ins that are broken, or that use the contract's optional parts, and a way to have them found."""

import os
import time
from types import SimpleNamespace

from edged.engines.contract import CPU, Device
from edged.engines.reference import ReferenceEngine
from edged.errors import ModelError
from tests.plugins import PYTHONPATH

BROKEN = {
    "unimportable": ("no_such_module:Engine", "ModuleNotFoundError: No module named 'no_such_module'"),
    "misnamed": ("tests.plugins.odd:Missing", "has no attribute 'Missing'"),
    "impostor": ("tests.plugins.odd:registered", "not a subclass of"),
    "unfinished": ("edged.engines.contract:Engine", "abstract"),
    "deviceless": ("tests.plugins.odd:Deviceless", "gives 'cpu', and not a list of Device"),
    "confused": ("tests.plugins.odd:Confused", "ZeroDivisionError"),
    "picky": ("tests.plugins.odd:Picky", "not to my taste"),
}


def registered(folder, **engines):
    """A PYTHONPATH under which these engines are installed, with `faulty`."""
    package = folder / "site/odd-1.0.dist-info"
    package.mkdir(parents=True, exist_ok=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: odd\nVersion: 1.0\n")
    lines = (f"{name} = {target}" for name, target in engines.items())
    (package / "entry_points.txt").write_text("\n".join(("[edged.engines]", *lines)))
    return os.pathsep.join((PYTHONPATH, str(package.parent)))


class Deviceless(ReferenceEngine):
    def devices(self):
        return CPU


class Confused(ReferenceEngine):
    def devices(self):
        return [1 / 0]


class Picky(ReferenceEngine):
    """Its own classes cannot be pickled."""

    def devices(self):
        return [type("Own", (Device,), {})(CPU, "picky")]

    def load(self, program, device=CPU, threads=1):
        raise type("OwnError", (ModelError,), {})("not to my taste")


class Tunable(ReferenceEngine):
    def tune(self, program, device, seconds, progress):
        for step in range(3):
            time.sleep(seconds / 3)
            progress(step, 2)
        return SimpleNamespace(before=0.002 * program.graph.inputs[0].shape[0], after=0.001)
