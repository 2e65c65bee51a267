import asyncio

import pytest

from lastro.ledger.model import ACCOUNT, AccountStatus
from lastro.ledger.service.accounts import OpenAccount
from lastro.storage.texts import Text

LIFE_CYCLE = {
    "pending_kyc": (False, False, {"active", "under_review", "closed"}),
    "under_review": (False, False, {"active", "rejected", "closed"}),
    "active": (True, True, {"limited", "blocked", "closed"}),
    "limited": (False, True, {"active", "blocked", "closed"}),
    "blocked": (False, False, {"active", "closed"}),
    "rejected": (False, False, set()),
    "closed": (False, False, set()),
}


async def account_in(bank, status):
    opened = await bank.shard.writer.run(OpenAccount(Text("Ana"), overdraft_limit=10, status=AccountStatus(status)))
    return ACCOUNT.format(opened.number)


async def test_an_account_opens_active_in_reais_and_reads_back_the_same(bank):
    fields = {"name": "João 🍞", "reference": "crm/7", "metadata": {"tier": 2, "tags": ["a"], "big": 1e30}}
    opened = await bank.post("/v1/accounts", fields, key=None)
    assert opened.status == 201
    assert opened.body | fields | {"status": "active", "currency": "BRL", "kind": "wallet"} == opened.body
    assert (await bank.get(f"/v1/accounts/{opened['id']}")).body == opened.body
    assert await bank.all("/v1/accounts", reference="crm/7") == [opened.body]
    assert await bank.findings() == []


async def test_any_iso_currency_is_taken_as_people_type_it(bank):
    for typed, code in [("JPY", "JPY"), (" usd ", "USD"), ("KWD", "KWD")]:
        assert (await bank.post("/v1/accounts", {"name": "A", "currency": typed}))["currency"] == code
    refused = await bank.post("/v1/accounts", {"name": "A", "currency": "BRX"})
    assert (refused.status, refused["field"]) == (400, "currency")


async def test_a_reference_names_one_account_even_in_a_race(bank):
    answers = await asyncio.gather(*(bank.post("/v1/accounts", {"name": "A", "reference": "r"}) for _ in range(10)))
    [winner] = [answer for answer in answers if answer.status == 201]
    losers = {(answer.problem, answer["subject"]) for answer in answers if answer is not winner}
    assert losers == {((422, "reference_conflict"), winner["id"])}


@pytest.mark.parametrize("status", LIFE_CYCLE)
async def test_status_decides_what_an_account_may_do_and_become(bank, status):
    sends, receives, may_become = LIFE_CYCLE[status]
    account, cash = await account_in(bank, status), await bank.cash()
    for move in (bank.transfer, bank.hold):
        assert (await move(account, cash, 1)).problem == ((201, None) if sends else (422, "account_cannot_send"))
        assert (await move(cash, account, 1)).problem == ((201, None) if receives else (422, "account_cannot_receive"))
    for target in LIFE_CYCLE:
        answer = await bank.set_status(await account_in(bank, status), target)
        assert answer.problem == ((200, None) if target in may_become else (422, "illegal_transition"))


async def test_closing_needs_no_balance_no_hold_and_no_block(bank):
    ana, cash = await bank.account(funds=5, overdraft_limit=10), await bank.cash()
    assert (await bank.set_status(ana, "closed")).problem == (422, "account_not_empty")
    await bank.transfer(ana, cash, 5)
    await bank.hold(ana, cash, 3, expires_in=60)
    assert (await bank.set_status(ana, "closed")).problem == (422, "account_not_empty")
    await bank.advance_clock(61)
    block = await bank.post(f"/v1/accounts/{ana}/blocks", {"amount": 1, "reason": "court"})
    assert (await bank.set_status(ana, "closed")).problem == (422, "account_not_empty")
    await bank.post(f"/v1/blocks/{block['id']}/release")
    assert (await bank.set_status(ana, "closed"))["status"] == "closed"


async def test_an_overdraft_limit_can_rise_and_fall(bank):
    ana, cash = await bank.account(overdraft_limit=100), await bank.cash()
    assert (await bank.transfer(ana, cash, 101)).problem == (422, "insufficient_funds")
    assert (await bank.post(f"/v1/accounts/{ana}/overdraft-limit", {"overdraft_limit": 200}))["version"] == 2
    assert (await bank.transfer(ana, cash, 150)).status == 201
    await bank.post(f"/v1/accounts/{ana}/overdraft-limit", {"overdraft_limit": 0})
    assert (await bank.transfer(ana, cash, 1)).problem == (422, "insufficient_funds")
    assert (await bank.transfer(cash, ana, 1)).status == 201
    assert await bank.posted(ana) == -149
    on_system = await bank.post(f"/v1/accounts/{cash}/overdraft-limit", {"overdraft_limit": 1})
    assert on_system.problem == (422, "overdraft_not_applicable")


async def test_a_block_reserves_what_is_there_and_later_credits(bank):
    ana, cash = await bank.account(funds=30, overdraft_limit=1000), await bank.cash()
    block = await bank.post(f"/v1/accounts/{ana}/blocks", {"amount": 100, "reason": "court order 12"})
    assert (block.status, block["reason"]) == (201, "court order 12")
    assert await bank.balance(ana) == (30, 30)
    assert (await bank.transfer(ana, cash, 1)).problem == (422, "insufficient_funds")
    await bank.transfer(cash, ana, 90)
    assert await bank.balance(ana) == (120, 100)
    assert (await bank.transfer(ana, cash, 21)).problem == (422, "insufficient_funds")
    assert (await bank.transfer(ana, cash, 20)).status == 201
    assert await bank.all(f"/v1/accounts/{ana}/blocks") == await bank.all("/v1/blocks", status="active") == [block.body]
    assert (await bank.post(f"/v1/blocks/{block['id']}/release"))["status"] == "released"
    assert (await bank.post(f"/v1/blocks/{block['id']}/release")).problem == (422, "block_not_active")
    assert await bank.balance(ana) == (100, 0)


async def test_a_mistyped_id_names_no_account(bank):
    accounts = [await bank.account() for _ in range(20)]
    typos = {accounts[0][:at] + digit + accounts[0][at + 1 :] for at in range(4, 24) for digit in "0123456789abcdef"}
    for typo in [*typos - {accounts[0]}, accounts[0].replace("acc", "txn"), "acc_"]:
        assert (await bank.get(f"/v1/accounts/{typo}")).problem == (404, "not_found")
