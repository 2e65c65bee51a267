"""The stored format, and the database as the second line of defence."""

import asyncio
import hashlib
from datetime import UTC, datetime

import asyncpg
import pytest

from lastro.app import BOOKS
from lastro.ledger.model import ACCOUNT, Entry
from lastro.ledger.routes.transactions import NewTransfer
from lastro.storage import schema
from lastro.storage.books.watch import Watch
from lastro.storage.connections import connect
from lastro.storage.idempotency import Claims
from lastro.storage.log import chain_hash
from lastro.storage.schema import Mode
from lastro.storage.shard import open_shard
from lastro.values.errors import SetupError
from lastro.values.ids import POSITION_BITS, shard_of
from tests.support.bank import running_bank

RECORD = ["commits", "events", "transactions", "entries", "entries_from_0", "events_from_0", "transactions_from_0"]


async def test_the_record_and_the_keys_refuse_every_change(bank):
    await bank.account(funds=1)
    for table, column in [*((table, "position") for table in RECORD), ("idempotency_keys", "resource")]:
        for statement in (f"update {table} set {column} = {column}", f"delete from {table}", f"truncate {table}"):
            with pytest.raises(asyncpg.IntegrityConstraintViolationError, match="immutable"):
                await bank.database.execute(statement)


@pytest.mark.parametrize("table", ["entries", "entries_from_0"])
@pytest.mark.parametrize(
    "rows",
    [
        "(10, 1, 5, 5, 0, 'BRL'), (11, 2, -4, -4, 1, 'BRL')",
        "(10, 1, 5, 5, 0, 'BRL'), (11, 2, -5, -5, 1, 'USD')",
        "(10, 1, 5, 5, 0, 'BRL'), (11, 2, -5, -5, 0, 'BRL')",
    ],
)
async def test_the_database_refuses_an_unbalanced_transaction(bank, table, rows):
    with pytest.raises(asyncpg.CheckViolationError, match="sum to zero"):
        await bank.database.execute(f"insert into {table} values {rows}")


async def test_the_database_refuses_a_repeated_idempotency_key(bank):
    await bank.account()
    with pytest.raises(asyncpg.UniqueViolationError):
        await bank.database.execute("insert into idempotency_keys select * from idempotency_keys")


async def test_free_text_is_kept_out_of_the_record(bank):
    ana = await bank.account(name="SECRET", reference="SECRET", metadata={"SECRET": 1})
    await bank.transfer(await bank.cash(), ana, 1, description="SECRET", key="SECRET")
    await bank.post(f"/v1/accounts/{ana}/status", {"status": "blocked", "reason": "SECRET"})
    tables = await bank.database.fetch("select tablename from pg_tables where schemaname = 'lastro'")
    holding = f"select count(*) from {{}} t where t::text similar to '%(SECRET|{b'SECRET'.hex()})%'"
    assert [table for (table,) in tables if await bank.database.fetchval(holding.format(table))] == ["texts"]


async def test_the_log_runs_across_partitions_and_balances_need_only_the_last(database_url):
    async with running_bank(database_url, partition_positions=15) as bank:
        dormant, ana, cash = await bank.account(funds=7), await bank.account(), await bank.cash()
        for _ in range(30):
            await bank.shard.attach_partitions()
            (await bank.transfer(cash, ana, 1)).ok()
        assert await bank.database.fetchval("select count(*) from partitions") >= 5
        assert [line["balance_after"] for line in await bank.all(f"/v1/accounts/{ana}/entries")] == list(range(1, 31))
        assert await bank.findings() == []
        with pytest.raises(asyncpg.IntegrityConstraintViolationError):
            await bank.database.execute("truncate entries_from_30")
        await Watch(bank.shard, BOOKS).catch_up()
        await bank.database.execute("drop table entries_from_0")
        assert await bank.posted(dormant) == 7


def test_the_chain_is_sha256_over_messagepack():
    at = datetime(2027, 1, 1, tzinfo=UTC)
    by_the_specification = b"".join(
        [
            b"\x95\x01\xc4\x04prev\x07\xd6\xff" + int(at.timestamp()).to_bytes(4),
            b"\x91\x92\xa7entries\x91\x96\x07\x02\xd1\xfe\xd4\xcd\x01\x00\x00\xa3BRL",
        ]
    )
    rows = {"events": [], "entries": [Entry(7, 2, -300, 256, 0, "BRL")]}
    assert chain_hash(b"prev", 7, at, rows) == hashlib.sha256(by_the_specification).digest()


def test_a_fingerprint_covers_sorted_json_without_defaults():
    body = NewTransfer(source="a", destination="b", amount=1, description=None)
    claim = Claims(b"secret").claim("client", "key", ("/v1/transfers", {}, body))
    canonical = b'["/v1/transfers",{},{"amount":1,"destination":"b","source":"a"}]'
    assert claim.fingerprint == hashlib.blake2b(canonical, key=b"secret", digest_size=8, person=b"request").digest()
    assert (
        claim.key == hashlib.blake2b(b"client\0key", key=b"secret", digest_size=15, person=b"idempotency key").digest()
    )


def test_an_id_names_its_shard():
    assert ACCOUNT.format(1) == "acc_9e3779b97f4a7c15f39d"
    assert shard_of(ACCOUNT.parse(ACCOUNT.format((4095 << POSITION_BITS) + 12))) == 4095


async def open_and_close(url, mode=Mode.SANDBOX):
    async with open_shard(url, mode):
        pass


async def test_processes_that_start_together_migrate_once(database_url):
    await asyncio.gather(*(open_and_close(database_url) for _ in range(5)))
    database = await connect(database_url)
    assert await database.fetchval("select count(*) from migrations") == len(list(schema.MIGRATIONS.glob("*.sql")))
    await database.close()


async def test_a_newer_schema_is_refused_unless_it_says_that_this_release_may_use_it(bank):
    await bank.database.execute("insert into migrations values (9998, 1)")
    await open_and_close(bank.database_url)
    await bank.database.execute("insert into migrations values (9999, 9999)")
    for mode in (Mode.SANDBOX, None):
        with pytest.raises(SetupError, match="too new"):
            await open_and_close(bank.database_url, mode)


@pytest.mark.parametrize(("first", "second"), [(Mode.SANDBOX, Mode.LIVE), (Mode.LIVE, Mode.SANDBOX)])
async def test_sandbox_and_live_data_never_open_as_each_other(database_url, first, second):
    await open_and_close(database_url, first)
    with pytest.raises(SetupError, match=f"{first} data, and never opens as {second}"):
        await open_and_close(database_url, second)
