import asyncio

from edged.serving.scheduling import overload as module
from edged.serving.scheduling.overload import Overload


def test_calls_wait_for_their_group_only_under_overload_and_with_time_to_spare(monkeypatch):
    monkeypatch.setattr(module, "_GROUP_SECONDS", 3600)
    monkeypatch.setattr(module, "_OVERLOAD_SECONDS", 3600)

    async def story():
        overload = Overload()
        await overload.join_group(None)
        overload.begin()
        await overload.join_group(0.01)
        calls = [asyncio.create_task(overload.join_group(seconds)) for seconds in (None, 1.0, 1.0)]
        await asyncio.sleep(0)
        assert not any(call.done() for call in calls)
        calls.pop().cancel()
        overload.end()
        await asyncio.gather(*calls)
        await overload.join_group(None)

    asyncio.run(story())


def test_a_group_is_read_though_the_overload_goes_on():
    async def story():
        overload = Overload()
        for _ in range(3):
            overload.begin()
            assert await asyncio.gather(overload.join_group(None), overload.join_group(9.0)) == [None, None]

    asyncio.run(story())
