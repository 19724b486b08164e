"""Loading and unloading by name, as the protocols ask for it."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from edged.errors import ModelError, NotFoundError
from edged.serving.budget import Budget
from edged.serving.models.loader import Loader
from edged.serving.pool.pool import Pool
from edged.settings.daemon import Settings
from tests.serving.rig import scaler


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGED_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/m.tflite").write_bytes(scaler(2))
    return tmp_path / "folder"


@asynccontextmanager
async def started(folder):
    settings = Settings(models=(str(folder),), engines=("tflite",), cores=1, watch_seconds=3600)
    pool = Pool(settings, Budget.of(settings))
    loader = Loader(settings, pool)
    try:
        await loader.start()
        yield loader, pool
    finally:
        await loader.stop()
        await pool.stop()


def test_an_unloaded_model_stays_out_until_it_is_loaded(folder):
    async def scenario():
        async with started(folder) as (loader, pool):
            await loader.unload("m")
            assert loader.unloaded == ["m"] and not pool.slots
            (folder / "other.tflite").write_bytes(scaler(2))
            loader.rescan()
            await pool.until(lambda: loader.repository.is_ready("other"))
            assert loader.repository.names() == ["other"]
            await loader.load("m")
            assert loader.repository.is_ready("m") and not loader.unloaded

            (folder / "m.tflite").write_text("<html>")
            with pytest.raises(ModelError, match="a web page"):
                await loader.load("m")
            assert loader.repository.is_ready("m")
            for act in (loader.load, loader.unload):
                with pytest.raises(NotFoundError, match="the folders hold"):
                    await act(str(folder / "m.tflite"))

    asyncio.run(scenario())


def test_a_caller_that_leaves_does_not_cut_a_swap_short(folder):
    async def scenario():
        async with started(folder) as (loader, pool):
            old = loader.repository.models["m"]
            (folder / "m.tflite").write_bytes(scaler(3))
            loading = asyncio.create_task(loader.load("m"))
            pool.watchers.append(lambda: len(pool.slots) == 2 and loading.cancel())
            await asyncio.wait([loading])
            assert loading.cancelled()
            await loader.load("m")
            new = loader.repository.models["m"]
            assert new is not old and list(pool.slots) == [new.default] and loader.repository.is_ready("m")

    asyncio.run(scenario())
