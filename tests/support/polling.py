"""Waiting for upstream, whose admission, RBAC and components learn of writes through informers."""

import asyncio


async def eventually(look, every=0.005):
    """The first result of `look` that is true."""
    async with asyncio.timeout(60):
        while not (found := await look()):
            await asyncio.sleep(every)
    return found


async def eventually_equal(answers):
    """Until the two results of `answers` are equal. If they never are, the failure shows how they differ."""

    async def equal():
        one, other = await answers()
        return one == other

    try:
        await eventually(equal)
    except TimeoutError:
        one, other = await answers()
        assert one == other, f"{one} is not {other}"
