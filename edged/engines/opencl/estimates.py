"""How long a layer would take with each tile: what ranks tiles where nothing has been measured."""

import math
from typing import Any, NamedTuple

import numpy as np

from edged.engines.opencl.layers import Layer, ceil_div
from edged.engines.opencl.tiles import Hardware, Tile, local_bytes, product_shape, staging_loads, work_groups
from edged.graph.form import Array


class Costs(NamedTuple):
    """A desktop GPU's costs, in cycles of one compute unit. benchmarks/gpu_costs.py fits them to timings."""

    launch: float = 4000
    multiply: float = 1.1
    local_issue: float = 2
    source_issue: float = 6
    tap_issue: float = 10
    weight_issue: float = 3
    step_issue: float = 15
    store_issue: float = 25
    thread_issue: float = 60
    local_read: float = 2.5
    local_write: float = 4
    source_line: float = 1
    weight_line: float = 1
    store_line: float = 2
    source_byte: float = 0.025
    weight_byte: float = 0.025
    memory_byte: float = 0.07
    step_wait: float = 350
    unstaged_wait: float = 250
    load_wait: float = 12
    multiply_wait: float = 1.5
    group_wait: float = 900
    share_wait: float = 12
    spare_registers: float = 24
    window_line: float = 4
    window_wait: float = 20
    overlap: float = 2


_CYCLES_PER_MICROSECOND = 1750
_WARP = 32


def microseconds(layer: Layer, table: Array, hardware: Hardware, costs: Costs = Costs()) -> Array:  # noqa: B008
    tile = Tile(*table.T)
    if not hardware.desktop:
        return _mobile(layer, tile, hardware)
    groups = ceil_div(work_groups(layer, tile), hardware.units)  # on the busiest unit
    bounds = (_product_bounds if layer.kernel == "conv" else _other_bounds)(layer, tile, groups, costs)
    moved = sum(tensor.size for tensor in layer.reads) + math.prod(layer.result_shape)
    bounds.append(4 * moved * costs.memory_byte / hardware.units)
    # The bounds overlap, but never perfectly.
    cycles = costs.launch + sum(bound**costs.overlap for bound in bounds) ** (1 / costs.overlap)
    return np.asarray(cycles / _CYCLES_PER_MICROSECOND)


def _waves(tile: Tile, groups: Array, registers: Array, local: Any = 0) -> Any:
    """How many times over a unit has to be filled."""
    threads = ceil_div(tile.threads, _WARP) * _WARP
    resident = np.minimum(65536 // (np.clip(registers, 32, 255) * threads), 228_000 // (local + 7000))
    return np.maximum(groups / resident, 1)


def _product_bounds(layer: Layer, tile: Tile, groups: Array, costs: Costs) -> list[Any]:
    """The cycles that conv.cl needs for issuing, for the first cache, for the second, and for waiting."""
    window, depth = layer.window, product_shape(layer)[2]
    taps = 1 if window.gathers == "0" else window.taps
    steps, outputs = ceil_div(depth, tile.split * tile.depth), tile.pixels * tile.quads
    warps = groups * ceil_div(tile.threads, _WARP)

    staged_source, staged_weights = staging_loads(tile)
    source_loads = np.where(tile.stage > 0, staged_source, tile.depth * tile.pixels) * taps
    weight_loads = np.where(tile.stage > 1, staged_weights, tile.depth * 4 * tile.quads)
    weight_loads += (window.gathers == "DEPTHWISE") * taps * np.where(tile.stage > 0, 1, tile.depth)
    local_reads = tile.depth * ((tile.stage > 0) * tile.pixels + (tile.stage > 1) * 4 * tile.quads)
    multiplies = 16 * tile.depth * outputs
    shared_out = (tile.split > 1) * outputs

    issue = (
        multiplies * costs.multiply
        + local_reads * costs.local_issue
        + source_loads * (costs.tap_issue if window.taps > 1 else costs.source_issue)
        + weight_loads * costs.weight_issue
        + costs.step_issue
    ) * steps + (outputs * costs.store_issue + costs.thread_issue)

    # A warp's load takes a cycle for each cache line that it touches.
    run = np.where(
        tile.stage > 0, tile.split * tile.depth, np.maximum(_WARP // (tile.rows * tile.columns), 1)
    )
    distinct = np.where(tile.stage > 0, _WARP, _WARP / tile.columns)
    source_lines = np.maximum(distinct / np.minimum(run, 8), 2)
    weight_lines = np.where(tile.stage > 1, 4, np.maximum(_WARP / tile.rows / np.minimum(tile.columns, 8), 3))
    store_lines = _WARP / np.minimum(tile.columns, 8) / tile.split * (1 + (layer.operand is not None))
    first_cache = (
        local_reads * costs.local_read
        + (staged_source + staged_weights) * costs.local_write
        + source_loads * source_lines * costs.source_line
        + weight_loads * weight_lines * costs.weight_line
    ) * steps + (outputs * store_lines * costs.store_line + 2 * shared_out * costs.local_write)

    source_bytes = tile.rows * tile.pixels * depth * 16 * min(taps, 3)
    second_cache = (
        source_bytes * costs.source_byte + tile.columns * tile.quads * depth * 64 * costs.weight_byte
    )

    held = outputs + tile.pixels + 4 * tile.quads + 2 * staged_source + staged_weights
    registers = 4 * held + costs.spare_registers
    wait = (
        np.where(tile.stage == 2, costs.step_wait, costs.step_wait + costs.unstaged_wait)
        + (source_loads + weight_loads) * costs.load_wait
        + multiplies * costs.multiply_wait
    ) * steps + (costs.group_wait + (tile.split > 1) * np.maximum(tile.split, outputs) * costs.share_wait)
    spills = np.maximum(registers / 230, 1) ** 4
    waves = _waves(tile, groups, registers, local_bytes(layer, tile))
    return [warps * issue * spills / 4, warps * first_cache, groups * second_cache, waves * wait]


def _loads(layer: Layer, tile: Tile) -> Any:
    """The quads that a thread of any other kernel reads and writes."""
    window = layer.window
    if layer.kernel == "mean":
        return ceil_div(window.taps, tile.split) + tile.split / 4
    if layer.kernel == "softmax":
        return 4 * ceil_div(layer.quads, tile.split) + tile.split / 4
    if layer.kernel == "window":
        height = (tile.rows - 1) * window.stride[0] + window.size[0]
        width = (tile.pixels - 1) * window.stride[1] + window.size[1]
        return height * width + (window.gathers == "DEPTHWISE") * window.taps + tile.rows * tile.pixels
    return np.full_like(tile.threads, 64 if layer.kernel == "winograd" else 7)


def _other_bounds(layer: Layer, tile: Tile, groups: Array, costs: Costs) -> list[Any]:
    loads = _loads(layer, tile)
    waves = _waves(tile, groups, costs.spare_registers + 3 * loads)
    return [
        groups * ceil_div(tile.threads, _WARP) * loads * costs.window_line,
        waves * (costs.group_wait + loads * costs.window_wait),
    ]


def _mobile(layer: Layer, tile: Tile, hardware: Hardware) -> Array:
    """Mali's Midgard, going by what other runtimes found there; never fitted. It serves for CPUs too.

    A unit does about one vector load or one vector multiply-add a cycle, and wants 256 threads in flight.
    Local memory is ordinary memory, and more than four quads of sums halve the threads that fit.
    """
    if layer.kernel == "conv":
        sums, steps = tile.pixels * tile.quads, ceil_div(product_shape(layer)[2], tile.split * tile.depth)
        taps = 1 if layer.window.gathers == "0" else 2 * layer.window.taps
        cycles = steps * tile.depth * (2 * sums + tile.pixels * taps + 4 * tile.quads) + 8 * sums
        cycles = cycles * (1 + tile.stage / 2) * (1 + tile.depth / 50) + (tile.split > 1) * (
            50 + 4 * tile.split
        )
        cycles *= 1 + np.abs(np.log2(tile.columns / 4)) / 50  # four quads are one cache line
    else:
        sums = tile.rows * tile.pixels
        cycles = _loads(layer, tile) + 8.0
    cycles = cycles * np.maximum(sums / 4, 1) * (1 + np.abs(np.log2(tile.threads / 64)) / 10)
    threads = np.maximum(work_groups(layer, tile) * tile.threads / hardware.units, 256)
    return np.asarray(threads * cycles / 600)
