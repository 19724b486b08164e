"""The `reference` engine: each operator once, in NumPy, rounding as TFLite's reference kernels do.

Other engines use `evaluate` for single operators and `check` to refuse what nothing can run.
"""

from edged.engines.reference.engine import ReferenceEngine
from edged.engines.reference.operators import KERNELS, check, evaluate, supports

__all__ = ["KERNELS", "ReferenceEngine", "check", "evaluate", "supports"]
