"""The faults that change answers. Those that end a process are seen in tests/serving."""

import numpy as np
import pytest

from edged.engines.contract import Program, run
from tests.models import doubling_graph
from tests.plugins.faulty import Fault, FaultyEngine, marked


@pytest.mark.parametrize(("fault", "error"), [(Fault.WRONG, 1), (Fault.NAN, np.nan)])
def test_a_mark_spoils_one_run_and_an_option_all_until_healed(tmp_path, fault, error):
    def errors(runner, row):
        return run(runner, [row])[0] - 2 * row

    runner = FaultyEngine().load(Program(doubling_graph))
    np.testing.assert_array_equal(errors(runner, marked(fault)), error)
    np.testing.assert_array_equal(errors(runner, marked()), 0)

    runner = FaultyEngine({"on_run": fault.name.lower(), "folder": tmp_path}).load(Program(doubling_graph))
    np.testing.assert_array_equal(errors(runner, marked()), error)
    (tmp_path / "healed").touch()
    np.testing.assert_array_equal(errors(runner, marked()), 0)
