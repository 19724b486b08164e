"""Engines for tests. A process with this PYTHONPATH finds them as it would any installed plug-in."""

import os
from pathlib import Path

_HERE = Path(__file__).resolve().parent
PYTHONPATH = os.pathsep.join(map(str, (_HERE.parent.parent, _HERE)))
