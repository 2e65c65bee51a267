import asyncio

import pytest

from tests.support.api import movement

SAO_PAULO = {"latitude": -23.5505, "longitude": -46.6333}
BELEM = {"latitude": -1.4558, "longitude": -48.4902}


@pytest.fixture
def bank(working_bank):
    return working_bank


async def payer(bank, funds=100_000_00, **fields):
    customer = await bank.customer(**fields)
    if funds:
        (await bank.transfer(await bank.cash(), customer["account_id"], funds)).ok()
    return customer


async def payers(bank, count, **fields):
    await bank.cash()
    return await asyncio.gather(*(payer(bank, **fields) for _ in range(count)))


async def try_to_pay(bank, customer, destination, amount, *, key=None, **fields):
    body = movement(customer["account_id"], destination, amount, **fields)
    return await bank.post("/v1/payments", body, **({"key": key} if key else {}))


async def pay(bank, customer, destination, amount, **fields):
    return (await try_to_pay(bank, customer, destination, amount, **fields)).ok()


async def challenged(bank, customer, destination, amount=100_00, **fields):
    """A payment from too far away, after one of a centavo."""
    await pay(bank, customer, destination, 1, location=SAO_PAULO)
    payment = await pay(bank, customer, destination, amount, location=BELEM, **fields)
    assert payment["status"] == "challenged", payment
    return payment


async def answer(bank, payment, **body):
    return await bank.post(f"/v1/challenges/{payment['challenge_id']}/answer", body)


async def reread(bank, payment):
    payment = (await bank.get(f"/v1/payments/{payment['id']}")).ok()
    return payment["status"], payment["reason"]


async def publish(bank, *, mode="live", percentage=100, **definition):
    return (await bank.post("/v1/risk/rules", {"definition": definition, "mode": mode, "percentage": percentage})).ok()


async def decision_of(bank, payment):
    [decision] = await bank.all("/v1/risk/decisions", subject=payment["id"])
    return decision


def fired(payment):
    return {signal["rule"]: signal["weight"] for signal in payment["risk"]["signals"]}


def client_of(bank):
    return {"LASTRO_URL": bank.url, "LASTRO_API_KEY": bank.api_key}
