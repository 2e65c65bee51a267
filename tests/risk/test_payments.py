import asyncio

import pytest

from tests.risk.conftest import (
    BELEM,
    SAO_PAULO,
    decision_of,
    fired,
    pay,
    payer,
    payers,
    publish,
    try_to_pay,
)
from tests.support.api import eventually

CAMPINAS = {"latitude": -22.9056, "longitude": -47.0608}


async def with_habit(bank, shop, amount=20_00, **fields):
    customer = await payer(bank)
    for _ in range(5):
        await pay(bank, customer, shop, amount, **fields)
    return customer


async def test_a_payment_settles_once_with_its_fee_and_its_decision_is_stored(bank):
    ana, shop, fees = await payer(bank, 100_00), await bank.account(), await bank.account()
    fields = {"fee": {"amount": 1_00, "destination": fees}, "description": "Pão", "key": "once"}
    answers = await asyncio.gather(*(try_to_pay(bank, ana, shop, 40_00, **fields) for _ in range(8)))
    payment = answers[0].ok()
    assert all(one.body == payment for one in answers)
    assert sum(not one.replayed for one in answers) == 1
    assert (payment["status"], payment["risk"]) == ("settled", {"decision": "allow", "score": 0, "signals": []})
    assert [await bank.posted(one) for one in (ana["account_id"], shop, fees)] == [59_00, 40_00, 1_00]
    assert await bank.all("/v1/payments", source=ana["account_id"], status="settled") == [payment]
    assert (await decision_of(bank, payment))["rules"] == "default"
    reversal = await bank.post(f"/v1/transactions/{payment['transaction_id']}/reversals")
    assert reversal.problem == (422, "owned_elsewhere")
    assert await bank.findings() == []


async def test_only_a_customer_who_passed_kyc_pays_and_the_ledger_still_refuses(bank):
    ana, shop = await payer(bank, 10_00), await bank.account(funds=10_00)
    flagged = await bank.customer("Paulo PEP", becomes="under_review")
    for source, destination, amount, code in [
        (shop, ana["account_id"], 1, "customer_required"),
        (flagged["account_id"], shop, 1, "customer_required"),
        ("acc_nothing", shop, 1, "account_not_found"),
        (ana["account_id"], "acc_nothing", 1, "account_not_found"),
        (ana["account_id"], ana["account_id"], 1, "same_account"),
        (ana["account_id"], flagged["account_id"], 1, "account_cannot_receive"),
        (ana["account_id"], shop, 10_01, "insufficient_funds"),
    ]:
        assert (await try_to_pay(bank, {"account_id": source}, destination, amount)).problem == (422, code)
    assert await bank.all("/v1/payments") == []


async def test_a_newcomer_is_no_anomaly(bank):
    ana, bia = await payers(bank, 2)
    shops = [await bank.account() for _ in range(5)]
    first_five = await asyncio.gather(*(pay(bank, ana, shop, 200_00, device_id=shop) for shop in shops))
    assert [payment["status"] for payment in first_five] == ["settled"] * 5
    assert sorted(payment["risk"]["score"] for payment in first_five) == [0, 0, 0.6, 0.6, 0.6]
    assert (await pay(bank, bia, shops[0], 20_000_00, device_id="first"))["risk"]["signals"] == []


@pytest.mark.parametrize(
    ("weights", "decisions"),
    [
        ((0.2, 0.1), "allow allow allow challenge"),
        ((0.25, 0.25), "allow challenge challenge challenge"),
        ((0.3, 0.3), "allow challenge challenge block"),
        ((0.7, 0.1), "challenge block block block"),
        ((0.9, 0.05), "block block block block"),
    ],
)
async def test_weights_add_up_and_thresholds_tighten_with_the_amount(bank, weights, decisions):
    await publish(bank, rules=[{"rule": "many_new_destinations", "count": 1, "weight": one} for one in weights])
    ana = await payer(bank)
    payments = [await pay(bank, ana, await bank.account(), amount) for amount in (500_00, 500_01, 5_000_00, 5_000_01)]
    assert [payment["risk"]["decision"] for payment in payments] == decisions.split()


async def test_each_rule_fires_just_past_its_edge(bank):
    shop = await bank.account()
    ana, bia, caio = await asyncio.gather(*(with_habit(bank, shop, device_id="phone") for _ in range(3)))
    assert fired(await pay(bank, ana, shop, 100_00)) == {}
    assert fired(await pay(bank, bia, shop, 100_01)) == {"amount_anomaly": 0.5}

    await bank.post(f"/v1/customers/{caio['id']}/devices", {"device_id": "tablet"})
    assert fired(await pay(bank, caio, shop, 1_00, device_id="tablet", location=SAO_PAULO)) == {}
    assert fired(await pay(bank, caio, shop, 1_00, device_id="other", location=CAMPINAS)) == {"new_device": 0.3}
    assert fired(await pay(bank, caio, shop, 1_00, device_id="other", location=BELEM)) == {"impossible_travel": 0.8}
    assert fired(await pay(bank, caio, shop, 1_00, location=BELEM)) == {"impossible_travel": 0.8}
    assert fired(await pay(bank, caio, shop, 1_00)) == {}
    assert fired(await pay(bank, caio, shop, 1_00)) == {"high_velocity_count": 0.3}
    await bank.advance_clock(3 * 3600)
    assert fired(await pay(bank, caio, shop, 1_00, location=BELEM)) == {}


async def test_windows_slide(bank):
    ana, shops = await payer(bank), [await bank.account() for _ in range(4)]
    await pay(bank, ana, shops[0], 4_999_00)
    await bank.advance_clock(200)
    assert fired(await pay(bank, ana, shops[1], 1_00)) == {}
    assert fired(await pay(bank, ana, shops[1], 1)) == {"high_velocity_amount": 0.7}
    await bank.advance_clock(200)
    assert fired(await pay(bank, ana, shops[2], 1_00)) == {"many_new_destinations": 0.6}
    await bank.advance_clock(450)
    assert fired(await pay(bank, ana, shops[3], 1_00)) == {}


async def test_a_block_opens_a_case_that_labels_it_and_the_block_list_beats_the_allow_list(bank):
    ana, mule = await payer(bank), await bank.account()
    entries = "/v1/risk/list-entries"
    (await bank.post(entries, {"list": "allow", "type": "device", "value": "phone"})).ok()
    entry = (await bank.post(entries, {"list": "block", "type": "account", "value": mule})).ok()
    assert (await bank.post(entries, {"list": "allow", "type": "account", "value": mule})).problem[
        1
    ] == "already_listed"

    blocked = await pay(bank, ana, mule, 1_00, device_id="phone", location=BELEM)
    assert (blocked["status"], blocked["reason"], fired(blocked)) == ("rejected", "risk_blocked", {"block_list": 1})
    assert await bank.balance(ana["account_id"]) == (100_000_00, 0)
    [case] = await bank.open_cases(blocked)
    (await bank.resolve(case, "confirm_fraud")).ok()
    [label] = await bank.all("/v1/risk/labels", fraud="true")
    assert label["decision_id"] == (await decision_of(bank, blocked))["id"]

    (await bank.delete(f"{entries}/{entry['id']}")).ok()
    await pay(bank, ana, mule, 1_00, location=SAO_PAULO)
    trusted = await pay(bank, ana, mule, 1_00, device_id="phone", location=BELEM)
    assert (trusted["status"], fired(trusted)) == ("settled", {"impossible_travel": 0.8, "allow_list": -1})


async def test_rules_run_in_shadow_or_for_a_percentage_and_roll_back(bank):
    customers, shop = await payers(bank, 20), await bank.account()
    strict = [{"rule": "high_velocity_count", "count": 1, "window_seconds": 3600, "weight": 1}]

    async def blocked():
        payments = await asyncio.gather(*(pay(bank, customer, shop, 1_00) for customer in customers))
        return {payment["source"] for payment in payments if payment["reason"] == "risk_blocked"}, payments[0]

    await blocked()
    version = await publish(bank, mode="shadow", rules=strict)
    nobody, payment = await blocked()
    shadow = (await decision_of(bank, payment))["shadow"]
    assert (nobody, shadow["decision"], shadow["rules"]) == (set(), "block", version["id"])

    path = f"/v1/risk/rules/{version['id']}"
    (await bank.patch(path, {"mode": "live", "percentage": 50})).ok()
    half, _ = await blocked()
    assert 0 < len(half) < 20
    assert (await blocked())[0] == half
    (await bank.patch(path, {"mode": "live"})).ok()
    everyone, payment = await blocked()
    assert (len(everyone), (await decision_of(bank, payment))["rules"]) == (20, version["id"])
    (await bank.patch(path, {"mode": "off"})).ok()
    assert (await blocked())[0] == set()


async def test_rules_that_make_no_sense_are_refused(bank):
    for definition in [
        {"rules": [{"rule": "no_such_rule"}]},
        {"rules": [{"rule": "new_device", "wieght": 1}]},
        {"thresholds": [{"challenge": 0.9, "block": 0.5}]},
        {"thresholds": [{"challenge": 0.5, "block": 0.9, "up_to": 100}]},
        {"limits": {"pix_unregistered_each": 200_01}},
        {"limits": {"typo": 1}},
    ]:
        assert (await bank.post("/v1/risk/rules", {"definition": definition})).problem == (400, "invalid_request")


async def test_when_scoring_is_late_only_small_payments_go_on_and_keys_stay_free(bank):
    ana, poor, shop = await payer(bank), await payer(bank, 1_00), await bank.account()
    before = await pay(bank, ana, shop, 80_00, key="before", location=SAO_PAULO)
    version = await publish(bank, deadline_ms=50)
    async with bank.database.transaction():
        await bank.database.execute("lock table risk_profiles")
        small = await pay(bank, ana, shop, 50_00)
        assert (small["status"], (await decision_of(bank, small))["degraded"]) == ("settled", True)
        assert (await pay(bank, ana, shop, 1_00, location=BELEM))["status"] == "challenged"
        assert (await try_to_pay(bank, poor, shop, 2_00)).problem == (422, "insufficient_funds")
        assert (await try_to_pay(bank, ana, shop, 50_01, key="large")).problem == (503, "unavailable")
        assert await pay(bank, ana, shop, 80_00, key="before", location=SAO_PAULO) == before
    await bank.patch(f"/v1/risk/rules/{version['id']}", {"mode": "off"})
    assert (await pay(bank, ana, shop, 50_01, key="large"))["status"] == "settled"


async def test_a_broken_profile_degrades_scoring_until_profiles_are_rebuilt_from_the_log(bank):
    shop = await bank.account()
    ana = await with_habit(bank, shop)
    read = "select * from risk_profiles"
    assert (await bank.post("/v1/risk/profile-rebuilds"))["profiles"] == 1
    sound = await bank.database.fetch(read)
    await bank.database.execute(r"update risk_profiles set spends = '\xc1'")
    assert (await try_to_pay(bank, ana, shop, 100_01)).problem == (503, "unavailable")
    (await bank.post("/v1/risk/profile-rebuilds")).ok()
    assert await bank.database.fetch(read) == sound
    assert fired(await pay(bank, ana, shop, 100_01)) == {"amount_anomaly": 0.5}

    async def has_followed():
        return await bank.database.fetch(read) != sound

    await eventually(has_followed)


async def test_devices_and_places_are_sealed_exported_and_erased(bank):
    ana, shop = await payer(bank, 2_00), await bank.account()
    path = f"/v1/customers/{ana['id']}"
    device = (await bank.post(f"{path}/devices", {"device_id": "secret-phone", "name": "Celular da Ana"})).ok()
    assert (await bank.post(f"{path}/devices", {"device_id": " secret-phone "})).body == device
    await bank.post(f"{path}/totp")
    await pay(bank, ana, shop, 2_00, device_id="secret-phone", location=BELEM, description="Aluguel")
    for (table,) in await bank.database.fetch("select tablename from pg_tables where schemaname = 'lastro'"):
        stored = str(await bank.database.fetch(f"select t::text from {table} t"))
        assert not [text for text in ("secret-phone", "Celular", "-48.49") if text in stored], table

    export = (await bank.get(f"{path}/export")).ok()
    assert (export["devices"], export["last_location"]) == ([device], BELEM)
    assert "risk" not in export["payments"][0]
    (await bank.post(f"{path}/erasure")).ok()
    assert (await bank.get(f"{path}/export"))["last_location"] is None
    assert (await bank.get(f"{path}/totp")).status == 404
    await bank.advance_clock(12 * 366 * 24 * 3600)

    async def is_erased():
        return await bank.database.fetchval("select erased_at from customers")

    await eventually(is_erased)
    export = (await bank.get(f"{path}/export")).ok()
    assert (export["devices"][0]["device_id"], export["payments"][0]["description"]) == (None, None)
    assert await bank.database.fetchval("select count(device) from risk_decisions") == 0
    assert await bank.findings() == []
