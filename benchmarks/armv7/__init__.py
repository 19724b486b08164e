"""Instruction counts and memory on emulated 32-bit ARM boards."""
