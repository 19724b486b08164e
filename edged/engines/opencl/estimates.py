"""How long a layer would take with each tile: what ranks tiles where nothing has been measured."""

from typing import Any, NamedTuple

import numpy as np

from edged.engines.opencl.layers import Layer, ceil_div
from edged.engines.opencl.tiles import (
    Hardware,
    Tile,
    block_bytes,
    local_bytes,
    patch,
    product_shape,
    staging_loads,
    work_groups,
)
from edged.graph.form import Array


class Costs(NamedTuple):
    """A desktop GPU's costs, mostly in cycles of one compute unit, as benchmarks/gpu/costs.py fitted them to
    8,800 timings on an H100. Their use is in the ranking that they give: none is a fact about the chip.
    """

    launch: float = 4060
    multiply: float = 0.835
    local_issue: float = 0.604
    source_issue: float = 0.511
    tap_issue: float = 8.08
    weight_issue: float = 7.07
    step_issue: float = 71.5
    store_issue: float = 4.24
    thread_issue: float = 15.8
    local_read: float = 1.46
    local_write: float = 7.09
    source_line: float = 1.17
    weight_line: float = 1.24
    store_line: float = 2.75
    source_byte: float = 0.0498
    weight_byte: float = 0.0119
    memory_byte: float = 0.0725
    step_wait: float = 311
    unstaged_wait: float = 172
    load_wait: float = 55.5
    multiply_wait: float = 0.0791
    group_wait: float = 382
    share_wait: float = 8.81
    spare_registers: float = 27.6
    sum_registers: float = 3.63
    operand_registers: float = 3
    staging_registers: float = 4.16
    last_wave: float = 1.44
    front_issue: float = 22.5
    front_byte: float = 0.888
    operand_wait: float = 248
    lone_warp: float = 0.733
    lone_group: float = 0.147
    lone_start: float = 0.216
    unrolled: float = 0.0199
    front_wait: float = 53.7
    window_line: float = 11.5
    window_wait: float = 35.7
    block_multiply: float = 1.35
    block_issue: float = 24.6
    block_read: float = 1.99
    block_line: float = 4.18
    block_byte: float = 0.0118
    block_wait: float = 2400
    block_load_wait: float = 51.5
    block_multiply_wait: float = 1.27
    block_group_wait: float = 1060
    overlap: float = 3.39


_CYCLES_PER_MICROSECOND = 1750
_WARP = 32


def microseconds(layer: Layer, table: Array, hardware: Hardware, costs: Costs = Costs()) -> Array:  # noqa: B008
    tile = Tile(*table.T)
    if not hardware.desktop:
        return _mobile(layer, tile, hardware)
    groups = ceil_div(work_groups(layer, tile), hardware.units)  # on the busiest unit
    bounds = {"conv": _product_bounds, "block": _block_bounds}.get(layer.kernel, _other_bounds)(
        layer, tile, groups, costs
    )
    moved = sum(
        min(view.size, view.tensor.size) for view in (layer.source, layer.operand, layer.result) if view
    )
    bounds.append(4 * moved * costs.memory_byte / hardware.units)
    # The bounds overlap, but never perfectly.
    cycles = costs.launch + sum(bound**costs.overlap for bound in bounds) ** (1 / costs.overlap)
    return np.asarray(cycles / _CYCLES_PER_MICROSECOND)


def _waves(tile: Tile, groups: Array, registers: Array, costs: Costs, local: Any = 0) -> Any:
    """How many times over a unit has to be filled."""
    threads = ceil_div(tile.threads, _WARP) * _WARP
    resident = np.minimum(65536 // (np.clip(registers, 32, 255) * threads), 228_000 // (local + 7000))
    waves = np.maximum(groups / resident, 1)
    return waves + costs.last_wave * (np.ceil(waves) - waves)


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

    load_issue = costs.front_issue if taps > 1 else costs.tap_issue if window.taps > 1 else costs.source_issue
    issue = (
        multiplies * costs.multiply
        + local_reads * costs.local_issue
        + source_loads * load_issue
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

    source_bytes = (
        tile.rows * tile.pixels * depth * 16 * (costs.front_byte * window.stride[0] if taps > 1 else 1)
    )
    second_cache = (
        source_bytes * costs.source_byte + tile.columns * tile.quads * depth * 64 * costs.weight_byte
    )

    registers = (
        outputs * costs.sum_registers
        + (tile.pixels + 4 * tile.quads) * costs.operand_registers
        + (2 * staged_source + staged_weights) * costs.staging_registers
        + costs.spare_registers
    )
    wait = (
        np.where(tile.stage == 2, costs.step_wait, costs.step_wait + costs.unstaged_wait)
        + source_loads * (costs.front_wait if taps > 1 else costs.load_wait)
        + weight_loads * costs.load_wait
        + multiplies * costs.multiply_wait
    ) * steps + (
        costs.group_wait
        + (layer.operand is not None) * costs.operand_wait
        + (tile.split > 1) * np.maximum(tile.split, outputs) * costs.share_wait
    )
    spills = np.maximum(registers / 230, 1) ** 4
    waves = _waves(tile, groups, registers, costs, local_bytes(layer, tile))
    # A unit has four schedulers. Each needs several warps to stay busy, and another group to cover for one
    # that is starting, ending or at a barrier.
    idle = (
        costs.lone_warp * 4 * waves / warps + (costs.lone_group + costs.lone_start / steps) * waves / groups
    )
    idle += multiplies / 1024 * costs.unrolled
    issuing = ceil_div(warps, 4) * issue * spills * (1 + idle)
    return [issuing, warps * first_cache, groups * second_cache, waves * wait]


def _block_bounds(layer: Layer, tile: Tile, groups: Array, costs: Costs) -> list[Any]:
    """The same four for block.cl, summed over its three steps."""
    source, taps = ceil_div(layer.source_shape[3], 4), layer.window.taps
    steps, made = ceil_div(ceil_div(layer.hidden, 4), tile.quads), tile.rows * tile.columns
    widened = ceil_div(patch(layer, tile.rows, tile.columns), tile.threads // tile.quads)
    narrowed = ceil_div(tile.quads, tile.split)
    # Each has a row for each step: the threads at work, and what each of them does.
    threads = np.array(
        [tile.threads, made // tile.depth * tile.quads, made // tile.pixels * layer.quads * tile.split]
    )
    reads = np.array([source * widened, taps * (tile.depth + 1), narrowed * tile.pixels])
    multiplies = np.array([16 * reads[0], 4 * taps * tile.depth, 16 * reads[2]])
    loads = np.array(np.broadcast_arrays(4 * source, taps, 4 * narrowed))
    results = np.array([widened, tile.depth, 0 * made])
    warps = groups * steps * ceil_div(threads, _WARP)
    issue = warps * (multiplies * costs.block_multiply + reads + loads + results * costs.block_issue) / 4
    first_cache = warps * ((reads + 2 * results) * costs.block_read + loads * costs.block_line)
    second_cache = groups * layer.hidden * (source + layer.quads) * 16 * costs.block_byte
    wait = (loads * costs.block_load_wait + multiplies * costs.block_multiply_wait).sum(0) + costs.block_wait
    waves = _waves(tile, groups, 4 * (2 * widened + tile.pixels) + 64, costs, block_bytes(layer, tile))
    return [issue.sum(0), first_cache.sum(0), second_cache, waves * (steps * wait + costs.block_group_wait)]


def _loads(layer: Layer, tile: Tile) -> Any:
    """The quads that a thread of any other kernel reads and writes."""
    window = layer.window
    if layer.kernel == "reduce":
        return ceil_div(window.taps, tile.split) + tile.split / 4
    if layer.kernel == "softmax":
        return 4 * ceil_div(layer.quads, tile.split) + tile.split / 4
    if layer.kernel == "top":
        return 5 * (ceil_div(layer.source_shape[3], 4 * tile.threads) + 32)  # each also scans the counts
    if layer.kernel == "window":
        height = (tile.rows - 1) * window.stride[0] + window.size[0]
        width = (tile.pixels - 1) * window.stride[1] + window.size[1]
        return height * width + (window.gathers == "DEPTHWISE") * window.taps + tile.rows * tile.pixels
    return np.full_like(tile.threads, 64 if layer.kernel == "winograd" else 7)


def _other_bounds(layer: Layer, tile: Tile, groups: Array, costs: Costs) -> list[Any]:
    loads = _loads(layer, tile)
    waves = _waves(tile, groups, costs.spare_registers + 3 * loads, costs)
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
    elif layer.kernel == "block":
        sums, source = tile.pixels, ceil_div(layer.source_shape[3], 4)
        work = patch(layer, tile.rows, tile.columns) * source + tile.rows * tile.columns * layer.quads
        cycles = work * layer.hidden * 2 / tile.threads
    else:
        sums = tile.rows * tile.pixels
        cycles = _loads(layer, tile) + 8.0
    cycles = cycles * np.maximum(sums / 4, 1) * (1 + np.abs(np.log2(tile.threads / 64)) / 10)
    threads = np.maximum(work_groups(layer, tile) * tile.threads / hardware.units, 256)
    return np.asarray(threads * cycles / 600)
