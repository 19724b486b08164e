"""The `cpu` engine: the graph lowered to the system's XNNPACK, with its NEON or AVX kernels."""

from edged.engines.cpu.engine import CpuEngine

__all__ = ["CpuEngine"]
