"""An inference daemon for small Linux boards."""

__version__ = "0.1.0"
