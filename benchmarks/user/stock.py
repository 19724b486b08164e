"""The plain grpcio server on the stock 32-bit wheel, which is LiteRT under its older name."""

import importlib
import runpy
import sys

if __name__ == "__main__":
    sys.modules["ai_edge_litert.interpreter"] = importlib.import_module("tflite_runtime.interpreter")
    runpy.run_module("benchmarks.user.plain", run_name="__main__")
