"""An owner on Telegram, with the service alive."""

import asyncio
from contextlib import asynccontextmanager

import servers
from support import soon

from remit.channels.delivery import DeliveryQueue


@asynccontextmanager
async def alive(clock, paired=True):
    if paired:
        clock.workspace._runtime.marks.set("paired:telegram", str(servers.Bot.ME))
    async with clock:
        DeliveryQueue(clock.service)
        living = asyncio.create_task(clock.service.live())
        try:
            yield clock
        finally:
            living.cancel()


async def heard(bot, *said, **more):
    """Say something, and return the answer."""
    before = len(bot.sent)
    bot.says(*said, **more)
    await soon(lambda: len(bot.sent) > before)
    return bot.texts[before]
