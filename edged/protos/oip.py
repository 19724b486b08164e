"""The messages of the Open Inference Protocol."""

from edged.protos import load

globals().update(load("oip"))
