"""Past balances, statements, filtered lists and the event feed."""

import asyncio
import itertools
from datetime import datetime, timedelta, timezone

from lastro.ledger.model import ACCOUNT
from lastro.ledger.store import accounts, transactions
from lastro.storage.log import Span
from lastro.storage.paging import Window
from lastro.values.ids import LAST_POSITION
from tests.support.api import item
from tests.support.bank import running_bank


def shifted(instant, *, microseconds=0, hours=-3):
    moment = datetime.fromisoformat(instant) + timedelta(microseconds=microseconds)
    return moment.astimezone(timezone(timedelta(hours=hours))).isoformat()


async def test_the_past_reads_the_same_in_any_time_zone(new_database):
    async with running_bank(await new_database("timezone = 'Asia/Kathmandu'")) as bank:
        ana, cash = await bank.account(), await bank.cash()
        first, second = await bank.transfer(cash, ana, 100), await bank.transfer(ana, cash, 30, description="rent")
        assert second["created_at"].endswith("Z")
        assert await bank.balance(ana, at=shifted(first["created_at"], microseconds=-1)) == (0, 0)
        assert await bank.balance(ana, at=shifted(first["created_at"], hours=9)) == (100, 0)
        assert await bank.balance(ana, at="2999-01-01T00:00:00Z") == (70, 0)
        unescaped = await bank.get(f"/v1/accounts/{ana}/balance?at={shifted(first['created_at'], hours=9)}")
        assert unescaped["posted"] == 100
        path, at = f"/v1/accounts/{ana}/entries", shifted(second["created_at"])
        assert [line["transaction_id"] for line in await bank.all(path, to=at)] == [first["id"]]
        [line] = await bank.all(path, from_=at)
        expected = {"type": "transfer", "amount": -30, "balance_after": 70, "description": "rent", "counterparty": cash}
        assert line | expected == line


async def test_a_past_balance_shows_what_was_held_then(bank):
    ana, shop = await bank.account(funds=100), await bank.account()
    hold = await bank.hold(ana, shop, 60, expires_in=100)
    part = await bank.post(f"/v1/holds/{hold['id']}/capture", {"amount": 10, "final": False})
    block = await bank.post(f"/v1/accounts/{ana}/blocks", {"amount": 5, "reason": "claim"})
    await bank.advance_clock(200)
    await bank.post(f"/v1/blocks/{block['id']}/release")
    instants = [hold["created_at"], part["created_at"], block["created_at"], hold["expires_at"]]
    assert [await bank.balance(ana, at=at) for at in instants] == [(100, 60), (90, 50), (90, 55), (90, 5)]


async def test_several_filters_give_exactly_the_intersection(bank):
    cash, ana, bia = await bank.cash(), await bank.account(), await bank.account()
    made = [
        (await bank.transfer(cash, account, 1, reference=reference, metadata={"shop": shop, "n": n})).body
        for n, account, reference, shop in itertools.product([1, 2], [ana, bia], ["r1", "r2"], ["x", "y'%"])
    ]
    filters = {
        ("account", ana): lambda made: made["entries"][1]["account"] == ana,
        ("reference", "r2"): lambda made: made["reference"] == "r2",
        ("metadata[shop]", "y'%"): lambda made: made["metadata"]["shop"] == "y'%",
        ("metadata[n]", "2"): lambda made: made["metadata"]["n"] == 2,
        ("from", made[3]["created_at"]): lambda other: made.index(other) >= 3,
        ("to", made[14]["created_at"]): lambda other: made.index(other) < 14,
    }
    for count in range(len(filters) + 1):
        for chosen in itertools.combinations(filters, count):
            expected = [one for one in made if all(filters[name](one) for name in chosen)]
            assert await bank.all("/v1/transactions", limit=3, **dict(chosen)) == expected, chosen


async def test_the_last_page_has_no_cursor(bank):
    for _ in range(4):
        await bank.account()
    first = await bank.get("/v1/accounts", limit=2)
    last = await bank.get("/v1/accounts", limit=2, cursor=first["next_cursor"])
    assert (len(last["data"]), last["next_cursor"]) == (2, None)


async def test_a_cursor_from_another_ledger_is_refused(bank, new_database):
    async with running_bank(await new_database()) as other:
        await asyncio.gather(bank.account(), other.account())
        foreign = (await other.get("/v1/events"))["next_cursor"]
    for cursor in (foreign, "nonsense", "é"):
        answer = await bank.get("/v1/events", cursor=cursor)
        assert (answer.status, answer["field"]) == (400, "cursor")


async def test_the_feed_shows_each_change_as_it_was(bank):
    ana = await bank.account(funds=100, name="Ana")
    hold = await bank.hold(ana, await bank.cash(), 10)
    await bank.post(f"/v1/holds/{hold['id']}/capture")
    await bank.set_status(ana, "limited")
    events = await bank.all("/v1/events", limit=2)
    assert [(event["type"], event["data"]["version"]) for event in events] == [
        ("account.active", 1),
        ("account.active", 1),
        ("transaction.posted", 1),
        ("hold.open", 1),
        ("hold.captured", 2),
        ("transaction.posted", 1),
        ("account.limited", 2),
    ]
    assert events[3]["data"] == hold.body
    assert (events[-1]["reason"], events[-1]["data"]["name"]) == ("a test", "Ana")
    assert await bank.all("/v1/events", resource=ana) == [events[0], events[-1]]
    assert [(await bank.get(f"/v1/events/{event['id']}")).body for event in events] == events


async def test_a_reader_of_the_feed_misses_nothing_while_two_writers_commit(bank):
    cash, ana = await bank.cash(), await bank.account()
    cursor = (await bank.get("/v1/events"))["next_cursor"]
    async with running_bank(bank.database_url) as other:

        async def write(server):
            return [(await server.transfer(cash, ana, 1))["id"] for _ in range(20)]

        writing = asyncio.gather(*(write(server) for server in [bank, other] * 5))
        seen = []
        while True:
            finished = writing.done()
            page = await bank.get("/v1/events", cursor=cursor, limit=7)
            seen, cursor = seen + [event["data"] for event in page["data"]], page["next_cursor"]
            if finished and not page["data"]:
                break
    assert sorted(one["id"] for one in seen) == sorted(itertools.chain(*writing.result()))
    assert [one["entries"][1]["balance_after"] for one in seen] == list(range(1, 201))


async def test_no_read_walks_through_the_entries_of_busy_accounts(bank):
    idle, first, second, cash = (
        await bank.account(funds=1),
        await bank.account(),
        await bank.account(),
        await bank.cash(),
    )
    for busy in (first, second):
        await bank.batch([item(f"{busy}-{n}", cash, busy, 1) for n in range(10_000)])
    database = bank.database
    await database.execute("analyze")
    now = await database.fetchval("select now()")
    page = Window(Span(0, LAST_POSITION), 10)
    rows_read = "select sum(pg_stat_get_xact_tuples_returned(oid)) from pg_class where relname like 'entries%'"
    for account, plans in itertools.product(map(ACCOUNT.parse, (idle, first, second)), ("custom", "generic")):
        async with database.transaction():
            await database.execute(f"set local plan_cache_mode = force_{plans}_plan")
            before = await database.fetchval(rows_read)
            await accounts.read_states(database, [account])
            [state] = (await accounts.read_states(database, [account], now)).values()
            await accounts.read_past_state(database, state, now)
            if plans == "custom":
                await transactions.list_statement(database, page, account=account)
                filters = dict.fromkeys(["transaction_type", "reverses", "hold", "reference", "metadata"])
                await transactions.list_postings(database, page, account=account, **filters)
            assert 0 < await database.fetchval(rows_read) - before < 200
