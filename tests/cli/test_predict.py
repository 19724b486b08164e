import json
from pathlib import Path

import numpy as np
import pytest

from tests.api.served import TYPES, floats


@pytest.fixture
def predict(command):
    def predict(model, *arguments):
        result = command("predict", "--model", model, "--json", *arguments)
        assert result.exit_code == 0, result.output
        return {name: tensor["values"] for name, tensor in json.loads(result.output).items()}

    return predict


def written(content, name="x.json"):
    Path(name).write_text(json.dumps(content))
    return name


def test_a_table_for_people_and_json_for_scripts(command):
    arguments = ("predict", written([[1, 2, 3, 4.5]]), "--model", "double")
    assert [line.split() for line in command(*arguments).output.splitlines()] == [
        ["Output", "Type", "Shape", "Values"],
        ["y", "float32", "[1,", "4]", "[2.", "4.", "6.", "9.]"],
    ]
    assert json.loads(command(*arguments, "--json").output) == {
        "y": {"dtype": "float32", "shape": [1, 4], "values": [[2, 4, 6, 9]]}
    }


def test_every_way_to_give_several_inputs(predict):
    a, b = [[10, 20]], [[1, 2]]
    Path("run=1").mkdir()
    np.save("run=1/a.npy", a)
    np.savez("both.npz", a=a, b=b)
    np.savez("unnamed.npz", b)
    for arguments in (
        ["both.npz"],
        [written({"b": b, "a": a}, "both.json")],
        ["a=run=1/a.npy", f"b={written(b)}"],
        ["a=run=1/a.npy", "b=unnamed.npz"],
    ):
        assert predict("several", *arguments) == {"sum": [[11, 22]], "difference": [[9, 18]]}


def test_a_signature(predict):
    assert predict("several", written([[2, 3]]), "--signature", "square") == {"y": [[4, 9]]}


def test_json_takes_each_inputs_type(predict):
    outputs = predict("types", written({dtype: [0, 1] for dtype in TYPES}))
    assert outputs == {f"{dtype}_out": [0, 1] for dtype in TYPES}


def test_scalars_strings_and_infinity(predict):
    assert predict("scalar", written(2.5)) == {"y": -2.5}
    assert predict("words", written(["猫", "dog"])) == {"y": ["dog", "猫"]}
    assert predict("free", written([[[float("inf"), 1]]])) == {"y": [[[None, -1]]]}
    np.save("binary.npy", np.array([b"\xff", b"a"]))
    assert predict("words", "binary.npy") == {"y": ["a", "\N{REPLACEMENT CHARACTER}"]}


def test_outputs_are_saved(predict):
    predict("several", written({"a": [[10, 20]], "b": [[1, 2]]}), "-o", "out.npz")
    with np.load("out.npz") as saved:
        assert list(saved) == ["sum", "difference"]
        assert saved["sum"].dtype == np.float32 and saved["sum"].tolist() == [[11, 22]]


@pytest.mark.parametrize(
    ("model", "content", "message"),
    [
        ("double", [[1, 2], [3]], "differ in length"),
        ("double", [[1, None, 3, 4]], "neither all numbers nor all text"),
        ("double", [[1, 2, 3]], "[1, 3]; expected 'float32' [-1, 4]"),
        ("types", dict.fromkeys(TYPES, (0, 1)) | {"uint8": [0, 256]}, "expected 'uint8'"),
        ("types", dict.fromkeys(TYPES, (0, 1)) | {"int32": [0, 0.5]}, "expected 'int32'"),
        ("broken", [1], "model 'broken' did not load"),
    ],
)
def test_values_that_do_not_fit_are_refused(command, model, content, message):
    result = command("predict", written(content), "--model", model)
    assert result.exit_code == 1 and message in result.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["none.npy"], "No such file"),
        (["empty.npy"], "cannot read empty.npy: expected a .npy, .npz or .json file"),
        (["objects.npy"], "cannot read objects.npy"),
        (["cut.json"], "cannot read cut.json: Expecting"),
        (["pixels.npy"], "is 'uint8' [1, 4]; expected 'float32'"),
        (["x.npy", "x.npy"], "an earlier file is for the same input"),
        (["x=two.npz"], "two.npz holds 2 arrays"),
        (["x.npy", "-o", "x.npy/out.npz"], "x.npy/out.npz"),
    ],
)
def test_bad_files(command, arguments, message):
    Path("empty.npy").touch()
    Path("cut.json").write_text("[[1, 2")
    np.save("objects.npy", np.array([None]))
    np.save("pixels.npy", np.zeros((1, 4), np.uint8))
    np.save("x.npy", floats([[1, 2, 3, 4]]))
    np.savez("two.npz", 1, 2)
    result = command("predict", *arguments, "--model", "double")
    assert result.exit_code == 1 and message in result.output
