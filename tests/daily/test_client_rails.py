import pytest

from lastro.client import Client
from tests.support.api import eventually


@pytest.fixture
async def client(working_bank):
    async with Client(working_bank.url, working_bank.api_key) as client:
        yield client


async def reaches(status, read, id):
    async def check():
        return (await read(id)).status == status

    await eventually(check)


async def test_cards(working_bank, client):
    card = await client.issue_card((await working_bank.customer())["account_id"])
    secrets = await client.reveal_card(card.id)
    assert (secrets.pan[-4:], secrets.pan in repr(secrets)) == (card.last4, False)
    assert [one async for one in client.cards(status="active")] == [await client.card(card.id)] == [card]


async def test_charges(working_bank, client):
    shop, url = await working_bank.account(), working_bank.inside.simulator_urls["stripe"]
    charge = await client.create_charge("order-1", shop, amount=50_00, payment_methods={"stripe": "pm_card_visa"})
    await reaches("succeeded", client.charge, charge.id)
    assert [one.attempts[0].provider async for one in client.charges(reference="order-1")] == ["stripe"]
    assert (await client.refund_charge(charge.id, amount=10_00)).charge_id == charge.id
    keys = {"api_key": "sk_test_second", "webhook_secret": "whsec_second"}
    assert (await client.add_provider("second", "stripe", priority=9, base_url=url, **keys)).priority == 9
