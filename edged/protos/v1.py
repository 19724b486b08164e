"""The messages of edged.v1."""

from edged.protos import load

globals().update(load("v1"))
