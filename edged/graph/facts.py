"""What the front process knows about a model: plain data, with no weights and no NumPy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from edged.tensors import STRING

DETECTION = "TFLite_Detection_PostProcess"
MACHINE_ID = r"n\d{8}|/[mgt]/\w+"  # a label from WordNet or from Google's Knowledge Graph


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str  # the signature's name for it, if it has one
    tensor_name: str
    dtype: str
    shape: tuple[int, ...]
    free: tuple[int, ...] = ()  # the axes that may have any size
    scale: float = 0.0  # 0 where it is not quantised
    zero_point: int = 0
    made_by: str = ""  # the last operator that did more to an output than reshape or convert it
    step: float = 0.0  # the scale of that operator's result, which a float output may still show
    unflattened: tuple[int, ...] = ()  # the shape that the graph gives a flattened input
    choices: int = 0  # of an output from ARG_MAX: how many values each of its numbers chose among
    is_enlarged: bool = False  # a map of classes, from scores that the graph enlarges at its end

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_real(self) -> bool:
        """Whether it holds real numbers, quantised or not."""
        return self.dtype.startswith("float") or self.scale > 0

    @property
    def is_vector(self) -> bool:
        return self.is_real and self.size == max(self.shape, default=1) > 0


@dataclass(frozen=True)
class Detection:
    """Which of a model's outputs are those of its DETECTION operator, and what they hold."""

    boxes: int
    indices: int
    scores: int
    count: int
    classes: int  # how many there are, without any background class
    rows_per_box: int


@dataclass(frozen=True)
class Entry:
    """One way into a model: a signature, or the main graph of a model that has none."""

    signature: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    is_main: bool = True  # the graph that an interpreter runs when it is given the file
    stackable: bool = False  # rows along the first axis provably do not affect each other
    is_pinned: bool = False  # its first axis is fixed at 1 here, though the original leaves it free
    remembers: bool = False  # it assigns resource variables, which only loading it again resets
    state_bytes: int = 0  # of what it carries from one frame of a stream to the next
    is_uint8: bool = False  # it has uint8 weights that could be re-encoded as int8
    resized: bool = False  # free dimensions were given other sizes than the file declares
    operators: tuple[str, ...] = ()
    detection: Detection | None = None
    head: str = ""  # "yolov5" or "yolov8", where its one output comes from that detector's head

    @property
    def takes_rows(self) -> bool:
        """Whether a request may be cut along its first axis, run row by row, and its outputs joined.

        A model that is fixed at one row has no other answer for several. A free first axis may be time, or
        candidates to rank, so there it takes proof. Ask once the outputs have the shapes that a run showed.
        """
        is_one_row = all(port.shape[:1] == (1,) for port in self.inputs + self.outputs)
        has_strings = any(port.dtype == STRING for port in self.inputs)
        is_fixed = not any(0 in port.free for port in self.inputs)
        return is_one_row and not has_strings and not self.is_pinned and (is_fixed or self.stackable)


@dataclass(frozen=True)
class TextFile:
    """A file beside a model or inside it, or why it cannot be read."""

    title: str  # as messages name it
    text: str = ""  # with surrogate escapes for bytes that are not UTF-8
    problem: str = ""


@dataclass(frozen=True)
class Calibration:
    """TFLite's score calibration: a sigmoid for each class."""

    file: TextFile
    transformation: int = 0  # of a score, before its sigmoid: none, the logarithm or the logit
    default: float = 0.0


@dataclass(frozen=True)
class OutputMetadata:
    labels: TextFile | None = None
    calibration: Calibration | None = None


@dataclass(frozen=True)
class Stated:
    """What a file says about itself. A part that cannot be read stops only the tasks that need it."""

    name: str = ""
    mean: tuple[float, ...] = ()  # input 0 = (pixel - mean) / std, with pixels from 0 to 255
    std: tuple[float, ...] = ()
    scaling_problem: str = ""
    outputs: tuple[OutputMetadata, ...] = ()  # of the main graph
    settings: TextFile | None = None
    ultralytics_task: str = ""  # such as "detect" or "classify"
    keypoints: tuple[str, ...] = ()  # of a pose, each with its name or none
    keypoint_values: int = 0  # for each: x and y, and with 3 a score

    @property
    def problem(self) -> str:
        """Why some part cannot be read, if one cannot."""
        labels = [output.labels for output in self.outputs]
        calibrations = [output.calibration.file for output in self.outputs if output.calibration]
        problems = (file.problem for file in (*labels, *calibrations, self.settings) if file and file.problem)
        return next(problems, self.scaling_problem)


@dataclass(frozen=True)
class Sizes:
    """What a model's settings say about the axes that an ONNX file leaves free."""

    size: tuple[int, ...] = ()  # a picture's height and width
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # by the name of the input
    toml: str = "the model's TOML file"  # what a message calls the place to add them


@dataclass(frozen=True)
class Facts:
    entries: tuple[Entry, ...]
    stated: Stated = Stated()
