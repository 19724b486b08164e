"""Rewrites that take a graph and return another that computes the same."""
