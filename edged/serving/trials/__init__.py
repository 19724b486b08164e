"""Finds out which engines run a model rightly, how fast, and whether they still do."""
