"""A whole server inside the test's process, with a superuser's access to its database."""

import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from lastro.access.service import ensure_admin_key
from lastro.app import BOOKS
from lastro.server import free_port, serving_http
from lastro.storage.books import verify
from lastro.storage.connections import connect
from lastro.storage.schema import Mode
from lastro.storage.shard import open_shard
from tests.support.api import Api


class TestBank(Api):
    __test__ = False

    def __init__(self, url, api_key, shard, database, database_url):
        super().__init__(url, api_key)
        self.shard = shard
        self.database = database
        self.database_url = database_url
        self._advanced_seconds = 0

    async def advance_clock(self, seconds):
        self._advanced_seconds += seconds
        await self.database.execute(f"""
            create or replace function log_time() returns timestamptz language plpgsql stable as $$ begin
                return greatest(
                    clock_timestamp() + interval '{self._advanced_seconds} s', (select max(created_at) from commits));
            end $$""")

    async def findings(self):
        return [finding async for step in verify.walk(self.shard, BOOKS) for finding in step.findings]


async def tamper(database, statements):
    """Runs SQL as a superuser who has switched the triggers off."""
    async with database.transaction():
        await database.execute(f"set local session_replication_role = replica; {statements}")


@asynccontextmanager
async def running_bank(database_url, **shard_options):
    port = free_port(0)
    async with open_shard(database_url, Mode.SANDBOX, **shard_options) as shard, serving_http(shard, port):
        with tempfile.TemporaryDirectory() as folder:
            await ensure_admin_key(shard, Path(folder, "admin.key"), Mode.SANDBOX)
            api_key = Path(folder, "admin.key").read_text().strip()
        bank = TestBank(f"http://127.0.0.1:{port}", api_key, shard, await connect(database_url), database_url)
        try:
            yield bank
        finally:
            await bank.session.close()
            bank.database.terminate()
