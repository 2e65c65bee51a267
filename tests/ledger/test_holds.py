import asyncio

from lastro.ledger.model import ACCOUNT, HOLD
from lastro.ledger.service.holds import PlaceHold, sweep_expired_holds
from lastro.storage.connections import connect
from tests.support.api import eventually


async def capture(bank, hold, **fields):
    return await bank.post(f"/v1/holds/{hold['id']}/capture", fields)


async def release(bank, hold):
    return await bank.post(f"/v1/holds/{hold['id']}/release", key=None)


async def test_the_sixth_hold_of_a_fifth_of_the_balance_is_refused(bank):
    ana, shop = await bank.account(funds=5000), await bank.account()
    answers = await asyncio.gather(*(bank.hold(ana, shop, 1000) for _ in range(6)))
    assert sorted(answer.problem for answer in answers) == [(201, None)] * 5 + [(422, "insufficient_funds")]
    assert await bank.balance(ana) == (5000, 5000)


async def test_two_captures_at_once_move_money_once(bank):
    ana, shop = await bank.account(funds=500), await bank.account()
    hold = await bank.hold(ana, shop, 100)
    answers = await asyncio.gather(capture(bank, hold), capture(bank, hold))
    assert sorted(answer.problem for answer in answers) == [(201, None), (422, "hold_not_open")]
    assert await bank.balance(ana) == (400, 0)


async def test_a_hold_is_captured_in_parts_and_the_final_one_frees_the_rest(bank):
    ana, shop = await bank.account(funds=100), await bank.account()
    hold = await bank.hold(ana, shop, 100, description="hotel")
    first = await capture(bank, hold, amount=30, final=False)
    assert (first["hold_id"], first["description"]) == (hold["id"], "hotel")
    assert await bank.balance(ana) == (70, 70)
    assert (await capture(bank, hold, amount=71)).problem == (422, "exceeds_hold")
    await capture(bank, hold, amount=20)
    assert await bank.balance(ana) == (50, 0)
    ended = await bank.get(f"/v1/holds/{hold['id']}")
    assert (ended["status"], ended["captured"], ended["remaining"], ended["version"]) == ("captured", 50, 0, 3)
    assert (await release(bank, hold)).problem == (422, "hold_not_open")


async def test_a_release_frees_what_is_left(bank):
    ana, shop = await bank.account(funds=100), await bank.account()
    hold = await bank.hold(ana, shop, 100)
    await capture(bank, hold, amount=30, final=False)
    released = await release(bank, hold)
    assert (released.status, released["status"]) == (200, "released")
    assert await bank.balance(ana) == (70, 0)


async def test_a_refused_capture_leaves_the_hold_open(bank):
    ana, shop = await bank.account(funds=100), await bank.account()
    hold = await bank.hold(ana, shop, 100)
    await bank.set_status(shop, "blocked")
    assert (await capture(bank, hold)).problem == (422, "account_cannot_receive")
    assert (await bank.get(f"/v1/holds/{hold['id']}")).body == hold.body
    assert await bank.balance(ana) == (100, 100)


async def test_an_expired_hold_frees_its_money_before_any_sweep(bank):
    ana, shop = await bank.account(funds=100), await bank.account()
    hold = await bank.hold(ana, shop, 100, expires_in=60)
    assert (await bank.transfer(ana, shop, 1)).problem == (422, "insufficient_funds")
    await bank.advance_clock(60)
    assert await bank.balance(ana) == (100, 0)
    shown = (await bank.get(f"/v1/holds/{hold['id']}")).body
    assert shown["status"] == "expired"
    assert (await bank.all("/v1/holds", status="open"), await bank.all("/v1/holds", status="expired")) == ([], [shown])
    assert (await capture(bank, hold)).problem == (await release(bank, hold)).problem == (422, "hold_expired")
    assert (await bank.transfer(ana, shop, 100)).status == 201

    await asyncio.gather(sweep_expired_holds(bank.inside), sweep_expired_holds(bank.inside))
    assert [event["data"] for event in await bank.all("/v1/events", type="hold.expired")] == [shown]
    assert await bank.balance(ana) == (0, 0)
    assert (await bank.transfer(ana, shop, 1)).problem == (422, "insufficient_funds")
    assert await bank.findings() == []


async def test_another_contexts_hold_cannot_be_captured_or_released_here(bank):
    ana, shop = await bank.account(funds=100), await bank.account()
    placed = await bank.shard.writer.run(
        PlaceHold(ACCOUNT.parse(ana), ACCOUNT.parse(shop), 10, owner=f"pix_{'0' * 20}")
    )
    hold = {"id": HOLD.format(placed.number)}
    assert (await capture(bank, hold)).problem == (await release(bank, hold)).problem == (422, "owned_elsewhere")
    assert await bank.balance(ana) == (100, 10)


async def test_a_hold_never_reads_expired_while_its_capture_is_still_committing(bank):
    ana, shop, database = await bank.account(funds=100), await bank.account(), bank.database
    hold = await bank.hold(ana, shop, 100, expires_in=60)
    blocker = await connect(bank.database_url)
    await blocker.execute("begin; lock idempotency_keys in share mode")
    capturing = asyncio.ensure_future(capture(bank, hold))
    await eventually(lambda: database.fetchval("select count(*) from pg_locks where not granted"))
    await bank.advance_clock(60)
    reading = asyncio.gather(bank.get(f"/v1/holds/{hold['id']}"), bank.all("/v1/holds"))
    await asyncio.wait([reading], timeout=0.3)
    await blocker.close()
    shown, [listed] = await reading
    assert ((await capturing).status, shown["status"], listed["status"]) == (201, "captured", "captured")
