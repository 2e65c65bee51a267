import asyncio
import itertools
from contextlib import AsyncExitStack

import asyncpg
import pytest

from lastro.storage.cluster import Cluster
from lastro.values.settings import Settings
from tests.support.bank import running_bank
from tests.support.processes import Servers
from tests.support.receivers import receiving

_database_numbers = itertools.count()


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster") / "postgres", {"shared_buffers": "128MB"})
    asyncio.run(cluster.start())
    yield cluster
    asyncio.run(cluster.stop())


@pytest.fixture
def new_database(postgres):
    async def create(*settings):
        name = f"test_{next(_database_numbers)}"
        connection = await asyncpg.connect(postgres.url)
        await connection.execute(f"create database {name}")
        for setting in settings:
            await connection.execute(f"alter database {name} set {setting}")
        await connection.close()
        return postgres.url.replace("///postgres?", f"///{name}?")

    return create


@pytest.fixture
async def database_url(new_database):
    return await new_database()


@pytest.fixture
async def bank(database_url):
    """A server in this process, on a real socket and a database of its own. Its background jobs do not run."""
    async with running_bank(database_url) as bank:
        yield bank


@pytest.fixture
async def working_bank(database_url):
    """The same, with its flows and jobs running."""
    async with running_bank(database_url, jobs=True) as bank:
        yield bank


@pytest.fixture
async def live_bank(database_url):
    """A working bank that is no sandbox, and so has no simulators."""
    async with running_bank(database_url, jobs=True, settings=Settings()) as bank:
        yield bank


@pytest.fixture
async def receivers():
    """Starts HTTP servers on loopback that record what they get."""
    async with AsyncExitStack() as stack:
        yield lambda *arguments: stack.enter_async_context(receiving(*arguments))


@pytest.fixture
async def servers(tmp_path):
    """Starts `lastro serve` processes, and stops them afterwards."""
    servers = Servers(tmp_path)
    yield servers
    await servers.stop_all()
