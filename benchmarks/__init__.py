"""Measurements of edged. Start at `python -m benchmarks --help`."""
