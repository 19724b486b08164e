import os

import psutil
import pytest

from tests.daemon import Daemon, wait_for
from tests.models import colour_model, picture

CORES = os.sched_getaffinity(0)


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
def test_the_front_keeps_to_one_core_but_its_workers_do_not(tmp_path):
    with Daemon(colour_model(tmp_path / "colours.tflite"), "--engine", "reference", home=tmp_path) as daemon:
        front = psutil.Process(daemon.process.pid)

        def is_together():
            assert daemon.client.classify(picture("red"))[0].label == "red"
            return len(front.cpu_affinity()) == 1

        wait_for(is_together)
        (worker,) = daemon.children()
        worker.kill()
        wait_for(is_together)
        (successor,) = daemon.children()
        assert successor != worker and set(successor.cpu_affinity()) == CORES
