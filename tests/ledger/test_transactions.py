import asyncio

from lastro.ledger.model import ACCOUNT, TRANSACTION
from lastro.ledger.service.postings import Transfer

MAX = 2**53 - 1


async def reverse(bank, transaction, **fields):
    return await bank.post(f"/v1/transactions/{transaction['id']}/reversals", fields)


async def test_a_transfer_moves_money_and_reads_back_the_same(bank):
    ana, bia = await bank.account(funds=100), await bank.account()
    sent = await bank.transfer(ana, bia, 30, description="pão", metadata={"order": 1}, value_date="2020-02-29")
    assert (sent.status, sent["status"], sent["value_date"]) == (201, "posted", "2020-02-29")
    assert [(entry["account"], entry["amount"]) for entry in sent["entries"]] == [(ana, -30), (bia, 30)]
    assert (await bank.posted(ana), await bank.posted(bia)) == (70, 30)
    for path in ("/v1/transactions", "/v1/transfers"):
        assert (await bank.get(f"{path}/{sent['id']}")).body == (await bank.all(path))[-1] == sent.body


async def test_each_refusal_has_its_code_and_moves_nothing(bank):
    ana, bia, dollars = await bank.account(funds=100), await bank.account(), await bank.account(currency="USD")
    for source, destination, amount, code in [
        (ana, bia, 101, "insufficient_funds"),
        (ana, ana, 1, "same_account"),
        (ana, dollars, 1, "currency_mismatch"),
        (ana, "acc_nobody", 1, "account_not_found"),
        (ACCOUNT.format(999), bia, 1, "account_not_found"),
    ]:
        for move in (bank.transfer, bank.hold):
            assert (await move(source, destination, amount)).problem == (422, code)
    assert await bank.balance(ana) == (100, 0)


async def test_no_balance_passes_what_json_keeps_exact(bank):
    ana, bia = await bank.account(funds=MAX), await bank.account()
    cash, other = await bank.cash(), await bank.account(kind="system")
    assert (await bank.transfer(other, ana, 1)).problem == (422, "balance_overflow")
    assert (await bank.transfer(cash, bia, 1)).problem == (422, "balance_overflow")
    assert (await bank.hold(cash, bia, 1)).problem == (422, "balance_overflow")
    assert (await bank.posted(ana), await bank.posted(cash)) == (MAX, -MAX)


async def test_a_transaction_balances_in_each_currency(bank):
    reais, dollars = await bank.account(funds=500), await bank.account(currency="USD")
    desk_brl, desk_usd = await bank.cash(), await bank.cash("USD")
    assert (await bank.transaction((reais, -500), (dollars, 500))).problem == (422, "unbalanced")
    assert (await bank.transaction((reais, -500), (desk_brl, 499))).problem == (422, "unbalanced")
    assert (await bank.transaction((reais, -5), (reais, 5))).problem == (422, "same_account")
    assert (await bank.transaction((reais, -500), (desk_brl, 500), (desk_usd, -90), (dollars, 90))).status == 201
    assert (await bank.posted(reais), await bank.posted(dollars)) == (0, 90)


async def test_funds_are_judged_on_the_net_effect(bank):
    ana, bia, cash = await bank.account(), await bank.account(), await bank.cash()
    assert (await bank.transaction((ana, -100), (bia, 100), (cash, -100), (ana, 100))).status == 201
    short = await bank.transaction((bia, -60), (bia, -41), (cash, 101))
    assert (short.problem, short["subject"]) == ((422, "insufficient_funds"), bia)
    assert [line["balance_after"] for line in await bank.all(f"/v1/accounts/{ana}/entries", limit=1)] == [-100, 0]
    assert len(await bank.all("/v1/transactions", account=ana, limit=1)) == 1


async def test_reversals_together_never_exceed_the_original(bank):
    ana, bia = await bank.account(funds=100), await bank.account(funds=1000)
    payment = await bank.transfer(ana, bia, 100)
    answers = await asyncio.gather(*(reverse(bank, payment, amount=30) for _ in range(10)))
    assert sorted(answer.problem for answer in answers) == [(201, None)] * 3 + [(422, "exceeds_original")] * 7
    rest = await reverse(bank, payment)
    assert (rest["reverses"], [entry["amount"] for entry in rest["entries"]]) == (payment["id"], [10, -10])
    assert (await reverse(bank, payment)).problem == (422, "exceeds_original")
    assert (await bank.get(f"/v1/transactions/{payment['id']}"))["reversed_amount"] == 100
    assert len(await bank.all("/v1/transactions", reverses=payment["id"])) == 4
    assert await bank.posted(ana) == 100


async def test_a_refused_reversal_uses_up_nothing(bank):
    ana, bia = await bank.account(funds=100), await bank.account()
    payment = await bank.transfer(ana, bia, 100)
    await bank.transfer(bia, ana, 1)
    assert (await reverse(bank, payment)).problem == (422, "insufficient_funds")
    assert (await reverse(bank, payment, amount=99)).status == 201
    assert await bank.findings() == []


async def test_many_entries_are_reversed_whole(bank):
    ana, bia, fees = await bank.account(funds=100), await bank.account(), await bank.account()
    payment = await bank.transaction((fees, 3), (ana, -100), (bia, 97))
    assert (await reverse(bank, payment, amount=1)).problem == (422, "partial_reversal_unsupported")
    assert [entry["amount"] for entry in (await reverse(bank, payment))["entries"]] == [-3, 100, -97]
    assert (await reverse(bank, payment)).problem == (422, "exceeds_original")


async def test_another_contexts_transaction_cannot_be_reversed_here(bank):
    ana, bia = await bank.account(funds=100), await bank.account()
    owner = f"pay_{'0' * 20}"
    posting = await bank.shard.writer.run(Transfer(ACCOUNT.parse(ana), ACCOUNT.parse(bia), 10, owner=owner))
    refused = await reverse(bank, {"id": TRANSACTION.format(posting.number)})
    assert (refused.problem, refused["subject"]) == ((422, "owned_elsewhere"), owner)


async def test_writers_colliding_on_one_account_never_hear_of_lacking_funds(bank):
    ana, bia = await bank.account(funds=200), await bank.account()
    answers = await asyncio.gather(*(bank.transfer(ana, bia, 1) for _ in range(200)))
    assert {answer.status for answer in answers} == {201}
    assert await bank.posted(bia) == 200
