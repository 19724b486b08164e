"""From a Keras file or a SavedModel to a checked .tflite file. Only `network` imports TensorFlow."""

from importlib.util import find_spec

from edged.errors import EdgedError

_PACKAGES = ("tensorflow", "keras", "tf_keras", "h5py")


def require_extra() -> None:
    if missing := [name for name in _PACKAGES if find_spec(name) is None]:
        raise EdgedError(
            f"converting needs TensorFlow, and {', '.join(missing)} cannot be found. "
            "On a workstation, run `pip install '.[convert]'` in edged's source folder"
        )
