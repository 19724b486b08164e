"""LiteRT's runners of one file share its packed weights, and answer as the interpreter does."""

import gc
import os
import resource
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edged.engines import tflite
from edged.engines.contract import Program, run
from edged.graph.builder import Builder
from edged.graph.edit import substitute
from edged.graph.form import Model
from edged.graph.writer import write_model
from tests.engines.models import litert, program
from tests.support import shared

pytest.importorskip("ai_edge_litert", minversion="2.5")
WIDTH = 1024
ROW = np.random.RandomState(0).rand(1, WIDTH).astype(np.float32)


def scaler(factor):
    net = Builder()
    return net.graph(net.dense(net.input((1, WIDTH)), factor * np.eye(WIDTH), np.zeros(WIDTH)))


def saved(path, graph):
    path.write_bytes(write_model(Model(graph)))
    return Program(lambda: graph, path)


def caches():
    gc.collect()
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split()[4] for line in lines if "edged-weights" in line}


def test_runners_of_one_file_hold_one_copy_until_the_last_has_gone(tmp_path):
    before, source = caches(), saved(tmp_path / "m.tflite", scaler(2))
    runners = [litert().load(source, threads=threads) for threads in (1, 1, 2)]
    assert len(caches() - before) == 1
    while runners:  # the one that made the cache goes first
        np.testing.assert_array_equal([run(each, [ROW])[0] for each in runners], [2 * ROW] * len(runners))
        del runners[0]
    assert not caches() - before


def test_another_file_of_the_same_name_and_size_gets_its_own_weights(tmp_path):
    old = litert().load(saved(path := tmp_path / "m.tflite", scaler(2)))
    path.unlink()
    new = litert().load(saved(path, scaler(4)))
    np.testing.assert_array_equal([run(each, [ROW])[0] for each in (old, new)], [2 * ROW, 4 * ROW])


def test_a_cache_that_cannot_be_read_is_left_to_those_that_use_it(tmp_path):
    first = litert().load(source := saved(tmp_path / "m.tflite", scaler(2)))
    os.pwrite(first._weights.file, b"\xff" * 8, 0)
    for runner in (litert().load(source), first):
        np.testing.assert_array_equal(run(runner, [ROW]), [2 * ROW])


def test_other_shapes_than_the_file_declares(tmp_path):
    graph, rows = scaler(2), np.vstack([ROW, -ROW])
    runner = litert().load(saved(tmp_path / "m.tflite", graph))
    runner.resize([rows.shape])
    np.testing.assert_array_equal(run(runner, [rows]), [2 * rows])
    for size in (1, 2 * WIDTH):
        wrong = substitute(graph, {graph.outputs[0]: replace(graph.outputs[0], shape=(1, size))})
        runner = litert().load(saved(tmp_path / f"{size}.tflite", wrong))
        np.testing.assert_array_equal(run(runner, [ROW]), [2 * ROW])


@pytest.mark.parametrize("name", ["mobilenet_v2_uint8", "detectors/blazeface", "split_concat", "mnist_lstm"])
def test_real_models_give_exactly_the_interpreters_answer(name, monkeypatch):
    monkeypatch.setattr(tflite, "_WORTH_SHARING", 0)
    path = shared(f"models/{name}.tflite")
    source, noise = replace(program(path), path=path), np.random.RandomState(0)
    inputs = [(100 * noise.rand(*each.shape)).astype(each.dtype) for each in source.graph.inputs]
    runner = litert().load(source)
    assert isinstance(runner, tflite.TfliteRunner) == (name == "mnist_lstm")
    for found, expected in zip(run(runner, inputs), run(tflite.TfliteRunner(source, 1), inputs), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_limit_on_the_size_of_files_does_not_abort_the_process(tmp_path):
    source, before = saved(tmp_path / "m.tflite", scaler(2)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        runner = litert().load(source)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    np.testing.assert_array_equal(run(runner, [ROW])[0], 2 * ROW)
