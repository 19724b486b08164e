"""Measurements of edged beside other servers. Start at `python -m benchmarks.serving --help`."""
