from edged.graph.facts import Entry, Facts, Port
from edged.settings.model import ModelSettings
from edged.settings.plain import build
from edged.vision.recipe import image_recipe


def port(shape, dtype="float32", name="x", **fields):
    return Port(name, f"inner/{name}", dtype, tuple(shape), **fields)


def recipe(input_port, mean=None, std=None, **keys):
    """`mean` and `std` are the model's metadata, and `keys` its TOML file."""
    entry = Entry("", (input_port,), ())
    return image_recipe(entry, Facts((entry,), mean, std), build(ModelSettings, keys), "m.toml")
