from contextlib import AsyncExitStack

import pytest

from lastro.sandbox.simulators import serving
from tests.charges.support import Proxy, Till


@pytest.fixture
async def till(working_bank):
    return Till(working_bank, await working_bank.account())


@pytest.fixture
async def proxied(till):
    """Registers a provider that is reached through a proxy of the test's own, and whose webhooks never arrive."""
    async with AsyncExitStack() as stack:

        async def register(kind, *, upstream=None, name="proxied", **settings):
            proxy = Proxy(till.bank.session, upstream or till.bank.inside.simulator_urls[kind])
            url = await stack.enter_async_context(serving(proxy.application))
            await till.provider(name, kind, base_url=url, **settings)
            return proxy

        yield register
