import numpy as np
import pytest

from edged.api.oip_tensors import read_inputs
from edged.protos import oip

UNKNOWN_FIELD = b"\xf8\x01\x07"


@pytest.mark.parametrize(
    ("others", "tail"), [({}, b""), ({}, UNKNOWN_FIELD), ({"bytes_contents": [b"x"]}, b"")]
)
@pytest.mark.parametrize("bits", [32, 64])
def test_typed_floats_keep_their_bits_whatever_else_is_sent(bits, others, tail):
    values = np.array([0.1, -0.0, np.inf, 1e-40, 0.0] * 100, f"float{bits}")
    contents = oip.InferTensorContents(**{f"fp{bits}_contents": values.tolist()}, **others)
    contents.MergeFromString(tail)
    request = oip.ModelInferRequest(inputs=[{"datatype": f"FP{bits}", "contents": contents}])
    (tensor,) = read_inputs(oip.ModelInferRequest.FromString(request.SerializeToString()))
    assert tensor.data == values.tobytes()
