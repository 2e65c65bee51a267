"""Refunds carry their purchase's references, and must be taken neither for it nor for each other."""

import pytest

from tests.cards.network import authorizations, clear, follow_up, message, record, repeat, reversal

REFUND = "200000"


@pytest.mark.parametrize("types", [("0220", "0220"), ("0200", "0220"), ("0220", "0200"), ("0200", "0200")])
async def test_each_refund_of_a_purchase_credits_once(bank, line, card, types):
    await line.send(sale := message(card, 100_00, "0200", de63="NET1"))
    refunds = [follow_up(sale, mti, amount, de3=REFUND) for mti, amount in zip(types, (30_00, 20_00), strict=True)]
    assert [await line.code(one) for one in (*refunds, *map(repeat, refunds))] == ["00"] * 4
    assert await bank.balance(card.account) == (950_00, 0)
    listed = [(100_00, "presentment"), (20_00, "refund"), (30_00, "refund")]
    file = await clear(bank, *(record(card, amount, type=kind, network_id="NET1") for amount, kind in listed))
    assert (file["discrepancies"], await bank.balance(card.account)) == (0, (950_00, 0))


async def test_a_refund_that_names_its_purchase_is_no_increment(bank, line, card):
    await line.send(purchase := message(card, 100_00))
    assert await line.code(follow_up(purchase, "0100", 40_00, de3=REFUND)) == "00"
    ask = {"type": "authorization", "token": card.token, "amount": 10_00}
    (await bank.post("/v1/card-messages", ask | {"id": "m-1"})).ok()
    answer = (await bank.post("/v1/card-messages", ask | {"id": "m-2", "kind": "refund", "original_id": "m-1"})).ok()
    assert (answer["response_code"], await bank.balance(card.account)) == ("00", (1000_00, 110_00))


async def test_a_refund_posted_online_cannot_be_disputed_as_well(bank, line, card):
    await line.send(sale := message(card, 100_00, "0200"))
    path = f"/v1/card-authorizations/{(await authorizations(bank, card))[0]['id']}/disputes"
    await line.send(kept := follow_up(sale, "0200", 30_00, de3=REFUND))
    await line.send(undone := follow_up(sale, "0220", 70_00, de3=REFUND))
    assert (await bank.post(path, {"reason": "not_received", "amount": 1})).problem == (422, "exceeds_original")
    await line.send(reversal(undone))
    await clear(bank, record(card, 100_00, sale), record(card, 30_00, kept, "refund"))
    assert (await bank.post(path, {"reason": "not_received"})).ok()["amount"] == 70_00
    assert await bank.posted(card.account) == 1000_00


async def test_a_refunds_reversal_that_comes_first_leaves_the_purchase_alone(bank, line, card):
    await line.send(message(card, 100_00, "0200", de63="NET1"))
    refund = message(card, 100_00, "0200", de3=REFUND, de63="NET1")
    assert [await line.code(one) for one in (reversal(refund), refund)] == ["00", "05"]
    assert await bank.balance(card.account) == (900_00, 0)


async def test_a_purchases_reversal_leaves_its_refund_alone(bank, line, card):
    await line.send(purchase := message(card, 100_00))
    await line.send(follow_up(purchase, "0220", 10_00, de3=REFUND))
    await line.send(reversal(purchase))
    assert await bank.balance(card.account) == (1010_00, 0)
