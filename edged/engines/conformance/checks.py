"""Every check that an engine should pass, by name, and those checks as a pytest test."""

from collections.abc import Callable, Mapping
from functools import cache

from edged.engines.conformance.behaviour import PROMISES, NotApplicableError, as_taken, require
from edged.engines.conformance.harness import CASES, compare, generate
from edged.engines.contract import Engine
from edged.engines.reference import ReferenceEngine
from edged.engines.registry import check_names, open_engine
from edged.errors import ModelError

SEEDS = 3

_PROMISES = {promise.__name__: promise for promise in PROMISES}
CHECKS = (*_PROMISES, *CASES)


def run_check(name: str, engine: Engine, device: str, seeds: int = SEEDS) -> None:
    """Raises AssertionError if the engine fails it, and NotApplicableError if it declines as it may."""
    if name in _PROMISES:
        return _PROMISES[name](engine, device)
    refusals = []
    for seed in range(seeds):
        case = generate(name, seed)
        try:
            case = as_taken(engine, device, case)
        except ModelError as error:
            is_named = any(op.kind in str(error) for op in case.graph.ops)
            require(is_named, f"seed {seed}: the refusal names none of the graph's operators: {error}")
            refusals.append(error)
            continue
        try:
            compare(engine, case, ReferenceEngine(), device)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from None
    if len(refusals) == seeds:
        raise NotApplicableError(str(refusals[0]))


def suite(
    engine: str, options: Mapping[str, object] | None = None, device: str = "", seeds: int = SEEDS
) -> Callable[[str], None]:
    """A pytest test of the installed engine of this name: `test_conformance = suite("mine")`."""
    import pytest

    @cache
    def opened() -> tuple[Engine, str]:
        check_names([engine])
        found = open_engine(engine, options)
        return found, device or found.devices()[0].name

    @pytest.mark.parametrize("check", CHECKS)
    def test(check: str) -> None:
        try:
            run_check(check, *opened(), seeds)
        except NotApplicableError as reason:
            pytest.skip(str(reason))

    return test
