import asyncio

from tests.support.api import movement


async def force(bank, source, destination, amount):
    return await bank.post("/v1/forced-transfers", movement(source, destination, amount))


async def test_a_forced_transfer_skips_the_funds_check(bank):
    ana, cash = await bank.account(funds=10), await bank.cash()
    assert (await force(bank, ana, cash, 100))["type"] == "forced"
    assert (await bank.posted(ana), await bank.all("/v1/cases")) == (-90, [])


async def test_a_credit_that_cannot_land_waits_in_suspense_until_its_case_is_resolved(bank):
    ana, cash = await bank.account(), await bank.cash()
    await bank.set_status(ana, "blocked")
    first, second = await asyncio.gather(force(bank, cash, ana, 100), force(bank, cash, ana, 1))
    [suspense] = await bank.all("/v1/accounts", reference="lastro:suspense_credits:BRL")
    assert (await bank.posted(ana), await bank.posted(suspense["id"])) == (0, 101)
    assert (await bank.post(f"/v1/transactions/{first['id']}/reversals")).problem == (422, "owned_elsewhere")
    assert (await bank.set_status(suspense["id"], "blocked")).problem == (422, "owned_elsewhere")

    [case] = await bank.open_cases(first)
    assert (await bank.resolve(case, "post")).problem == (422, "account_cannot_receive")
    await bank.set_status(ana, "active")
    answers = await asyncio.gather(bank.resolve(case, "post"), bank.resolve(case, "post"))
    assert sorted(answer.problem for answer in answers) == [(200, None), (422, "case_not_open")]
    await bank.resolve((await bank.open_cases(second))[0], "post", account=cash)
    assert [await bank.posted(account) for account in (ana, suspense["id"], cash)] == [100, 0, -100]
    assert await bank.findings() == []


async def test_each_side_that_cannot_land_has_its_own_case(bank):
    ana, bia, losses = await bank.account(), await bank.account(), await bank.cash()
    for account in (ana, bia):
        await bank.set_status(account, "closed")
    for case in await bank.open_cases(await force(bank, ana, bia, 7)):
        assert (await bank.resolve(case, "post", account=losses)).status == 200
    assert [line["amount"] for line in await bank.all(f"/v1/accounts/{losses}/entries")] == [-7, 7]
    assert (await bank.post("/v1/accounts", {"name": "x", "reference": "lastro:suspense_debits:USD"})).status == 400


async def test_a_reviewer_cannot_debit_a_bystander_through_a_suspense_case(bank):
    ana, bystander = await bank.account(), await bank.account()
    await bank.set_status(ana, "blocked")
    [case] = await bank.open_cases(await force(bank, ana, await bank.cash(), 50))
    path, body = f"/v1/cases/{case['id']}/resolution", {"action": "post", "note": "n", "account": bystander}
    assert (
        await bank.send_as((await bank.new_api_key("cases:write"))["secret"], "POST", path, json=body)
    ).status == 403
    assert (await bank.post(path, body, key=None)).problem == (400, "idempotency_key_missing")
    assert (await bank.post(path, body)).problem == (422, "insufficient_funds")
