"""Finds what is wrong with a machine, its engines or a model, and what fixes it."""
