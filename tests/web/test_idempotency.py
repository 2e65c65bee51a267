import asyncio

from tests.support.api import movement


async def test_a_retry_gets_the_same_resource_however_it_is_spelled(bank):
    ana, bia = await bank.account(funds=100), await bank.account()
    first = await bank.transfer(ana, bia, 10, key='k "1"', metadata={"a": 1, "b": {"x": 1, "y": 2}})
    respelled = f"""{{ "metadata": {{"b": {{"y": 2, "x": 1}}, "a": 1}},
        "amount": 10, "destination": "{bia}", "source": "{ana}"}}"""
    again = await bank.post("/v1/transfers", data=respelled, key=r'"k \"1\""')
    assert (first.replayed, again.replayed, again.status, again.body) == (False, True, 201, first.body)
    assert await bank.posted(bia) == 10


async def test_a_replay_shows_the_resource_as_it_stands_now(bank):
    ana, bia = await bank.account(funds=100), await bank.account()
    hold = await bank.hold(ana, bia, 10, key="k")
    await bank.post(f"/v1/holds/{hold['id']}/release")
    again = await bank.hold(ana, bia, 10, key="k")
    assert (again.status, again["id"], again["status"]) == (201, hold["id"], "released")


async def test_a_refusal_is_final_for_its_key(bank):
    ana, bia = await bank.account(), await bank.account()
    first = await bank.transfer(ana, bia, 10, key="k")
    await bank.transfer(await bank.cash(), ana, 100)
    again = await bank.transfer(ana, bia, 10, key="k")
    assert (again.problem, again.replayed, again.body) == ((422, "insufficient_funds"), True, first.body)


async def test_another_request_cannot_take_a_used_key(bank):
    ana, bia = await bank.account(funds=100), await bank.account()
    holds = [await bank.hold(ana, bia, 10) for _ in range(2)]
    await bank.transfer(ana, bia, 10, key="k")
    await bank.post(f"/v1/holds/{holds[0]['id']}/capture", key="c")
    for answer in await asyncio.gather(
        bank.transfer(ana, bia, 11, key="k"),
        bank.transfer(ana, bia, 10, key="k", description="other"),
        bank.hold(ana, bia, 10, key="k"),
        bank.post(f"/v1/holds/{holds[1]['id']}/capture", key="c"),
    ):
        assert answer.problem == (422, "idempotency_key_reused")


async def test_a_400_or_404_leaves_the_key_free(bank):
    ana, bia = await bank.account(funds=100), await bank.account()
    assert (await bank.transfer(ana, bia, 0, key="k")).status == 400
    assert (await bank.post("/v1/holds/hold_none/capture", key="k")).status == 404
    assert (await bank.transfer(ana, bia, 1, key="k")).status == 201


async def test_money_needs_a_key_and_other_posts_honour_one(bank):
    for path in ["/v1/transfers", "/v1/transactions", "/v1/holds", "/v1/holds/x/capture"]:
        assert (await bank.post(path, {}, key=None)).problem == (400, "idempotency_key_missing")
    for path in ["/v1/transactions/x/reversals", "/v1/accounts/x/blocks"]:
        assert (await bank.post(path, {}, key="")).problem == (400, "idempotency_key_missing")
    for key in ["k" * 256, "ação", '""']:
        assert (await bank.post("/v1/transfers", movement("a", "b", 1), key=key))["field"] == "Idempotency-Key"
        assert (await bank.post("/v1/accounts", {"name": "Ana"}, key=key))["field"] == "Idempotency-Key"
    twins = [await bank.post("/v1/accounts", {"name": "Ana"}, key="k") for _ in range(2)]
    assert twins[0].body == twins[1].body


async def test_a_key_can_be_looked_up_without_running_anything(bank):
    ana, bia = await bank.account(funds=100), await bank.account()
    assert (await bank.get("/v1/idempotency-keys/order/1/")).problem == (404, "not_found")
    sent = await bank.transfer(ana, bia, 1, key="order/1/")
    await bank.transfer(bia, ana, 2, key="order 2?")
    found = await bank.get("/v1/idempotency-keys/order%2F1%2F")
    assert found.body == {"key": "order/1/", "status": "succeeded", "resource_id": sent["id"], "code": None}
    refused = await bank.get("/v1/idempotency-keys/order%202%3F")
    assert (refused["status"], refused["code"]) == ("refused", "insufficient_funds")
