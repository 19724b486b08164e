"""Seeded small graphs for every operator, and the check that holds an engine against an oracle on them.

A case is named FAMILY-TYPE, as in "conv-int8". The types are float32, uint8, int8 and int32, and for
float graphs with smaller weights, float16 and dynamic (int8 weights).

`suite` and `python -m edged.engines.conformance` run them all, and check the contract's other promises.
"""

from edged.engines.conformance.checks import suite
from edged.engines.conformance.harness import CASES, check, compare, generate
from edged.engines.conformance.sketch import Case

__all__ = ["CASES", "Case", "check", "compare", "generate", "suite"]
