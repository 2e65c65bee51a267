import asyncio
from collections import Counter
from datetime import datetime
from itertools import product

import pytest

from lastro.ledger.service.holds import CaptureHold, ReleaseHold, ResizeHold
from lastro.risk.spending import Location
from lastro.values.clock import SAO_PAULO
from tests.risk.conftest import BELEM, pay, payer, payers
from tests.risk.conftest import SAO_PAULO as HOME
from tests.risk.rail import OWNER, command_for, go_to, spend
from tests.support.api import eventually


async def exceeded(bank, customer, amount, device_id="phone", **fields):
    return (await spend(bank, customer, amount, device_id=device_id, **fields)).exceeded_limit


async def with_phone(bank):
    customer = await payer(bank)
    (await bank.post(f"/v1/customers/{customer['id']}/devices", {"device_id": "phone"})).ok()
    return customer


async def set_limits(bank, customer, pix_night_start=None, **limits):
    body = {"limits": limits, "pix_night_start": pix_night_start}
    return (await bank.post(f"/v1/customers/{customer['id']}/limits", body)).ok()


async def test_a_night_is_one_allowance_across_midnight_and_only_between_people(bank):
    ana = await with_phone(bank)
    await go_to(bank, 19, 55)
    assert await exceeded(bank, ana, 1_500_00) is None
    await go_to(bank, 20)
    assert await exceeded(bank, ana, 600_00) is None
    await go_to(bank, 1)
    assert await exceeded(bank, ana, 400_01) == "pix_night"
    assert await exceeded(bank, ana, 1_200_00, to_company=True) is None
    assert await exceeded(bank, ana, 400_00) is None
    await go_to(bank, 5, 55)
    assert await exceeded(bank, ana, 1) == "pix_night"
    await go_to(bank, 6)
    assert await exceeded(bank, ana, 1_500_00) is None


async def test_increases_wait_and_decreases_do_not(bank):
    ana = await with_phone(bank)
    await go_to(bank, 21)
    shown = await set_limits(bank, ana, pix_night_start=22, pix_night=2_000_00, pix_each=1_800_00)
    assert (shown["pix_night_start"], shown["limits"]["pix_night"]["amount"]) == (20, 1_000_00)
    assert set(shown["waiting"]) == {"pix_night", "pix_night_start"}
    applies_at = datetime.fromisoformat(shown["waiting"]["pix_night"]["applies_at"])
    assert applies_at.astimezone(SAO_PAULO).hour == 21
    assert await exceeded(bank, ana, 1_800_01) == "pix_each"
    await go_to(bank, 20, 55)
    assert await exceeded(bank, ana, 1_000_01) == "pix_night"
    await go_to(bank, 21, 30)
    assert await exceeded(bank, ana, 1_800_00) is None
    await go_to(bank, 22)
    assert [await exceeded(bank, ana, 1_000_00) for _ in range(3)] == [None, None, "pix_night"]

    await set_limits(bank, ana, pix_each=9_000_00)
    assert (await set_limits(bank, ana, pix_each=10_00))["waiting"] == {}
    await bank.advance_clock(2 * 24 * 3600)
    assert await exceeded(bank, ana, 10_01) == "pix_each"


async def test_an_unregistered_device_is_capped_per_pix_and_per_day_even_within_one_commit(bank):
    ana = await payer(bank)
    await go_to(bank, 23)
    assert await exceeded(bank, ana, 200_01) == "pix_unregistered_each"
    assert await exceeded(bank, ana, 200_01, device_id=None) == "pix_unregistered_each"
    commands = [await command_for(bank, ana, 200_00, device_id=f"phone {number}") for number in range(6)]
    decisions = await bank.shard.writer.submit(commands)
    assert [one.exceeded_limit for one in decisions] == [None] * 5 + ["pix_unregistered_daily"]
    await go_to(bank, 12)
    devices = f"/v1/customers/{ana['id']}/devices"
    device = await bank.post(devices, {"device_id": "phone"})
    assert await exceeded(bank, ana, 300_00) is None
    await bank.delete(f"{devices}/{device['id']}")
    assert await exceeded(bank, ana, 300_00) == "pix_unregistered_each"


async def test_whatever_a_hold_lets_go_of_comes_back(bank):
    ana = await payer(bank)
    await go_to(bank, 9)
    await set_limits(bank, ana, card_daily=400_00)
    holds = [(await spend(bank, ana, 100_00, rail="cards", hold_seconds=s)).hold for s in (None, None, None, 600)]
    assert await exceeded(bank, ana, 1, rail="cards") == "card_daily"

    async def used():
        return (await bank.get(f"/v1/customers/{ana['id']}/limits"))["limits"]["card_daily"]["used"]

    await bank.shard.writer.run(CaptureHold(number=holds[0], owner=OWNER, amount=70_00))
    assert await used() == 370_00
    await bank.shard.writer.run(ResizeHold(number=holds[1], owner=OWNER, remaining=40_00))
    assert await used() == 310_00
    await bank.advance_clock(601)
    assert await used() == 210_00
    release = ReleaseHold(number=holds[2], owner=OWNER)
    spends = [await command_for(bank, ana, amount, rail="cards") for amount in (290_01, 290_00)]
    _, *decisions = await bank.shard.writer.submit([release, *spends])
    assert [one.exceeded_limit for one in decisions] == ["card_daily", None]


async def test_a_rail_that_cannot_challenge_is_refused_with_nothing_held(bank):
    ana = await payer(bank)
    await pay(bank, ana, await bank.account(), 1_00, location=HOME)
    decision = await spend(bank, ana, 1_00, rail="cards", can_challenge=False, location=Location(**BELEM))
    assert (decision.reason, decision.hold, decision.opened_case) == ("challenge_required", None, None)


async def test_fifty_payments_over_two_processes_cannot_slip_under_a_limit_together(servers):
    first = await servers.start()
    second = await servers.start("--database-url", first.database_url, "--no-worker")
    second.api_key = first.api_key
    now = datetime.now(SAO_PAULO)
    if now.hour == 23:  # the day must not end in the middle
        await first.post("/sandbox/clock", {"advance_seconds": 3600})
    ana, shop = await payer(first), await first.account()
    await set_limits(first, ana, payment_daily=170_00)
    payments = await asyncio.gather(*(pay(server, ana, shop, 10_00) for server in [first, second] * 25))
    outcomes = Counter((payment["status"], payment["reason"]) for payment in payments)
    assert outcomes == {("settled", None): 17, ("rejected", "limit_exceeded"): 33}
    assert sum(payment["risk"]["score"] == 0 for payment in payments) == 10  # the count is exact too
    assert await second.posted(shop) == 170_00

    version = (await first.post("/v1/risk/rules", {"definition": {"rules": []}})).ok()

    async def the_other_has_it():
        payment = await pay(second, ana, shop, 1)
        return (await second.all("/v1/risk/decisions", subject=payment["id"]))[0]["rules"] == version["id"]

    await eventually(the_other_has_it)


@pytest.mark.parametrize("hour", [3, 12, 23])
async def test_a_newcomers_first_five_spends_are_allowed_on_any_rail_at_any_hour(bank, hour):
    await go_to(bank, hour)
    mixes = [["pix"] * 5, ["cards"] * 5, ["payments"] * 5, ["pix", "cards", "payments", "cards", "pix"]]
    trials = list(product(mixes, [[200_00] * 5, [1, 1, 1, 1, 200_00]], [True, False]))

    async def first_five(customer, rails, amounts, with_devices):
        for index, (rail, amount) in enumerate(zip(rails, amounts, strict=True)):
            fields = {"counterparty": f"payee {index}", "device_id": f"phone {index}" if with_devices else None}
            decision = await spend(bank, customer, amount, rail=rail, can_challenge=rail != "cards", **fields)
            assert decision.approved, (rails, amounts, index, decision.signals, decision.exceeded_limit)

    customers = await payers(bank, len(trials))
    await asyncio.gather(*(first_five(one, *trial) for one, trial in zip(customers, trials, strict=True)))


async def test_a_limit_lowered_in_one_process_binds_the_next_payment_in_another(servers):
    first = await servers.start()
    second = await servers.start("--database-url", first.database_url, "--no-worker")
    second.api_key = first.api_key
    ana, shop = await payer(first), await first.account()
    assert (await pay(second, ana, shop, 10_00))["status"] == "settled"
    await set_limits(first, ana, payment_each=9_99)
    assert (await pay(second, ana, shop, 10_00))["exceeded_limit"] == "payment_each"
