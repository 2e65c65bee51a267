import asyncio

import pytest

from lastro.app import BOOKS
from lastro.storage.books import watch
from lastro.storage.books.watch import Watch
from tests.support.bank import tamper
from tests.support.processes import lastro

LAST_ENTRY = "(select max(position) from entries)"
DAMAGE_TO_THE_RECORD = {
    f"update entries set amount = amount + 1 where position = {LAST_ENTRY}": "not to zero",
    f"update entries set balance_after = 0 where position = {LAST_ENTRY}": "the balance before it",
    "update entries set amount = amount * 2, balance_after = balance_after * 2": "chain is broken",
    f"delete from entries where position >= {LAST_ENTRY} - 1": "chain is broken",
    "update transactions set value_date = '2000-01-01'": "chain is broken",
    "update events set data = replace(data::text, 'wallet', 'system')::json": "chain is broken",
    "update commits set created_at = created_at - interval '1 day' where position = 2": "chain is broken",
    "delete from commits where position = 2": "chain is broken",
    "delete from commits where position = (select max(position) from commits)": "belongs to no commit",
    "insert into entries values (900, 1, 5, 5, 0, 'BRL'), (901, 2, -5, -5, 1, 'BRL')": "belongs to no commit",
    "update texts set name = 'Eve' where position = 1": "text at position 1",
    "update texts set name = null, erased_by = 2 where position = 1": "text at position 1",
    "delete from texts where position = 1": "text at position 1",
}
DAMAGE_TO_PROJECTIONS = [
    "update balances set posted = posted + 1",
    "delete from balances",
    "insert into balances values (5000, 1)",
    "update accounts set overdraft_limit = 1000",
    "delete from accounts",
    "update holds set captured = 1",
    "delete from holds; update reserves set held = 0",
    "update blocks set status = 'released'",
    "update reserves set held = 0",
    "delete from reversed_totals",
    "update api_keys set rate_limit = 1000000",
]


@pytest.fixture
async def ana(bank, monkeypatch):
    """An account with a bit of everything: 70 posted and 15 held."""
    monkeypatch.setattr(watch, "_PATROL_PAUSE_SECONDS", 0)
    ana, cash = await bank.account(funds=100), await bank.cash()
    await bank.hold(ana, cash, 10)
    await bank.post(f"/v1/accounts/{ana}/blocks", {"amount": 5, "reason": "claim"})
    payment = await bank.transfer(ana, cash, 50)
    await bank.post(f"/v1/transactions/{payment['id']}/reversals", {"amount": 20})
    await Watch(bank.shard, BOOKS).catch_up()
    assert await bank.findings() == []
    return ana


@pytest.mark.parametrize(("damage", "named"), DAMAGE_TO_THE_RECORD.items())
async def test_damage_to_the_record_raises_an_alarm_and_is_never_repaired_over(bank, ana, damage, named):
    await tamper(bank.database, damage)
    await Watch(bank.shard, BOOKS).patrol()
    books = await bank.get("/v1/books")
    assert not books["sound"]
    assert any(named in alarm["finding"] for alarm in books["alarms"]), books.body
    assert await bank.database.fetchval("select count(*) from events where type = 'projection.repaired'") == 0


@pytest.mark.parametrize("damage", DAMAGE_TO_PROJECTIONS)
async def test_the_running_check_rebuilds_a_projection(bank, ana, damage):
    await tamper(bank.database, damage)
    assert await bank.findings()
    bank.shard.writer.committer._caches.drop()
    await bank.transfer(ana, await bank.cash(), 2**53 - 1)  # refused, but the writer now caches the damaged rows
    for _ in range(3):
        await Watch(bank.shard, BOOKS).patrol()
    assert await bank.findings() == []
    assert await bank.balance(ana) == (70, 15)
    assert (await bank.transfer(await bank.cash(), ana, 1))["entries"][0]["balance_after"] == -71
    assert (await bank.get("/v1/books"))["sound"]
    assert "projection.repaired" not in {event["type"] for event in await bank.all("/v1/events")}


async def test_an_alarm_ends_when_the_record_is_restored(bank, ana):
    for change, sound in [("+", False), ("-", True)]:
        await tamper(bank.database, f"update entries set amount = amount {change} 1 where position = {LAST_ENTRY}")
        await Watch(bank.shard, BOOKS).patrol()
        assert (await bank.get("/v1/books"))["sound"] is sound


async def test_checking_while_money_moves_finds_nothing(bank, ana):
    cash = await bank.cash()

    async def move():
        for _ in range(40):
            hold = await bank.hold(cash, ana, 2)
            await bank.post(f"/v1/holds/{hold['id']}/capture", {"amount": 1})
            await Watch(bank.shard, BOOKS).catch_up()

    moving = asyncio.gather(move(), move())
    while not moving.done():
        assert await bank.findings() == []
    await moving


async def test_verify_names_and_repairs_a_projection(bank, ana):
    verify = ("verify", "--database-url", bank.database_url)
    await tamper(bank.database, "delete from holds; update reserves set held = 0; update balances set posted = 1")
    found = await lastro(*verify)
    assert (found.code, f"{ana} in balances" in found.output, "--repair" in found.output) == (1, True, True)
    repaired = await lastro(*verify, "--repair")
    assert (repaired.code, "Repaired: " in repaired.output) == (0, True)
    assert await bank.balance(ana) == (70, 15)


async def test_a_kept_head_exposes_a_log_that_was_cut_short(bank):
    ana = await bank.account(funds=100)
    verify = ("verify", "--database-url", bank.database_url)
    head = (await lastro(*verify)).output.split()[-1]
    assert head == (await bank.get("/v1/books"))["head"]
    await bank.transfer(ana, await bank.cash(), 1)
    assert (await lastro(*verify, "--head", head)).code == 0
    await tamper(bank.database, "delete from entries; delete from transactions; delete from commits where position > 4")
    assert (await lastro(*verify)).code == 0
    exposed = await lastro(*verify, "--head", head)
    assert (exposed.code, "cut short" in exposed.output) == (1, True)


async def test_a_damaged_checkpoint_cannot_be_spent(bank, ana):
    await tamper(bank.database, "update balances set posted = 1000000")
    bank.shard.writer.committer._caches.drop()
    assert (await bank.transfer(ana, await bank.cash(), 5000)).problem == (422, "insufficient_funds")
