import os

import pytest

from edged.files import replacing


def test_what_is_not_an_ordinary_file_is_never_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="not an ordinary file"), replacing(pipe):
        pass
    assert pipe.is_fifo()
