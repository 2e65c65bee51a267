"""What every adapter must do against its simulator. A new provider adds a row to TOKENS."""

import pytest
from aiohttp import web

from lastro.charges.adapters import ADAPTERS
from lastro.charges.service.disputes import sweep
from tests.charges.support import DAY, GOOD, answering, cut, lose_answer, lose_request, outcomes, pass_on

TOKENS = {
    "stripe": {
        "saved": "cus_1:pm_card_visa",
        "no_funds": "pm_card_visa_chargeDeclinedInsufficientFunds",
        "stolen": "pm_card_visa_chargeDeclinedStolenCard",
        "technical": "pm_card_chargeDeclinedProcessingError",
        "pending": "pm_card_processing",
        "acts": "pm_card_threeDSecure2Required",
    },
    "mercadopago": {
        "saved": "saved:123-abc:APRO",
        "no_funds": "FUND",
        "stolen": "visa:BLAC",
        "technical": "TECH",
        "pending": "CONT",
        "acts": "pix",
    },
}

pytestmark = pytest.mark.parametrize("kind", ADAPTERS)


def with_fallback(kind, token=None):
    return {"proxied": token or GOOD[kind], "stripe": GOOD["stripe"]}


async def test_each_class_of_outcome_decides_what_follows(till, proxied, kind):
    await proxied(kind)
    tokens = TOKENS[kind]
    assert outcomes(await till.charge(with_fallback(kind))) == [("proxied", "succeeded")]
    assert outcomes(await till.charge(with_fallback(kind, tokens["saved"]), off_session=True)) == [
        ("proxied", "succeeded")
    ]
    rerouted = await till.charge(with_fallback(kind, tokens["technical"]))
    assert outcomes(rerouted) == [("proxied", "failed"), ("stripe", "succeeded")]
    for token, outcome, code in [
        (tokens["no_funds"], "declined", "try_later"),
        (tokens["stolen"], "declined", "never_retry"),
        ("no_such_token", "rejected", "rejected"),
    ]:
        charge = await till.charge(with_fallback(kind, token), becomes="failed")
        assert (outcomes(charge), charge["failure"]["code"]) == ([("proxied", outcome)], code)
    assert charge["failure"]["reason"] in ("resource_missing: payment_method", "card_token_not_found")
    assert (await till.paid(), await till.balance()) == ([100_00] * 3, (300_00, 0))
    assert await till.bank.findings() == []


async def test_a_payment_that_waits_is_never_shown_as_failed(till, kind):
    pending = await till.look_again((await till.ask({kind: TOKENS[kind]["pending"]})).ok())
    assert (pending["status"], outcomes(pending)) == ("confirming", [(kind, "pending")])
    acting = await till.charge({kind: TOKENS[kind]["acts"]}, becomes="requires_action")
    assert len(acting["next_action"]) == 2
    await till.fault(kind, "http_500")
    assert (await till.look_again(acting, 1))["status"] == "requires_action"
    await till.heal()
    for charge in (pending, acting):
        await till.happen(kind, charge, "pay")
        await till.until(charge, "succeeded")
    assert await till.events(acting) == ["charge.confirming", "charge.requires_action", "charge.succeeded"]

    abandoned = await till.charge({kind: TOKENS[kind]["acts"]}, becomes="requires_action")
    assert (await till.bank.post(f"/v1/charges/{abandoned['id']}/cancel")).status == 202
    assert outcomes(await till.until(abandoned, "failed")) == [(kind, "canceled")]
    assert (await till.truths(kind))[-1]["status"].startswith("cancel")
    assert await till.balance() == (200_00, 0)


async def test_whatever_is_lost_the_payer_pays_once_by_the_same_key_and_bytes(till, proxied, kind):
    proxy = await proxied(kind)
    html = answering(lambda: web.Response(status=502, text="<h1>Bad Gateway</h1>"))
    nonsense = answering(lambda: web.json_response({"status": "all_good"}))
    in_use = answering(
        lambda: web.json_response({"message": "", "error": {"code": "idempotency_key_in_use"}}, status=409)
    )
    for count, mishap in enumerate((lose_answer, lose_request, html, nonsense, in_use), start=1):

        async def once(request, forward, mishap=mishap):
            response = await mishap(request, forward)
            if proxy.sends:
                proxy.behave = pass_on
            return response

        proxy.sends.clear()
        proxy.behave = once
        charge = await till.charge(with_fallback(kind))
        assert outcomes(charge) == [("proxied", "succeeded")]
        assert any(step["detail"].startswith("unknown") for step in await till.steps(charge, "outcome"))
        assert len(set(proxy.sends)) == 1
        assert (await till.events(charge)).count("charge.succeeded") == 1
        assert (await till.paid(), await till.balance()) == ([100_00] * count, (100_00 * count, 0))


async def test_a_later_refusal_does_not_clear_an_earlier_timeout(till, proxied, kind):
    proxy = await proxied(kind)
    proxy.behave = lose_request
    charge = await till.unknown(with_fallback(kind))
    for status in (401, 429):
        refusal = {"message": "no", "error": {"type": "invalid_request_error"}}
        proxy.behave = answering(lambda status=status, refusal=refusal: web.json_response(refusal, status=status))
        assert outcomes(await till.look_again(charge)) == [("proxied", "unknown")]
    proxy.behave = pass_on
    assert outcomes(await till.until(charge, "succeeded")) == [("proxied", "succeeded")]


async def test_a_first_send_that_provably_did_nothing_takes_the_next_route(till, kind):
    await till.provider("wrong-key", kind, api_key="sk_test_invalid")
    [other] = set(GOOD) - {kind}
    await till.fault(kind, "unavailable")
    await till.bank.patch(f"/v1/providers/{kind}", {"priority": 2})
    charge = await till.charge(GOOD | {"wrong-key": GOOD[kind]})
    assert outcomes(charge) == [("wrong-key", "not_executed"), (kind, "not_executed"), (other, "succeeded")]


async def test_past_the_keys_life_a_payment_is_found_by_our_reference_and_never_replayed(till, proxied, kind):
    proxy = await proxied(kind)

    async def go_dark(request, forward):
        if len(proxy.sends) > 1 or (proxy.sends and request.method == "GET"):
            return cut(request)
        return await lose_answer(request, forward)

    proxy.behave = go_dark
    charge = await till.unknown(with_fallback(kind))
    await till.advance(2 * DAY)
    case = await till.case(charge, "charge_unknown")
    await till.look_again(charge)
    proxy.behave, sends = pass_on, len(proxy.sends)
    await till.until(charge, "succeeded")
    assert (len(proxy.sends), await till.paid(), await till.balance()) == (sends, [100_00], (100_00, 0))
    assert (await till.bank.get(f"/v1/cases/{case['id']}"))["resolution"] == "succeeded"


@pytest.mark.parametrize("fault", ["lose_request", "lose_response", "http_500"])
async def test_the_contracts_faults_leave_a_charge_confirming_until_they_end(till, kind, fault):
    await till.bank.patch(f"/v1/providers/{kind}", {"priority": 0, "timeout_seconds": 0.2})
    await till.fault(kind, fault)
    charge = await till.look_again(await till.unknown(), 1)
    assert outcomes(charge) == [(kind, "unknown")]
    await till.bank.patch(f"/v1/providers/{kind}", {"timeout_seconds": 10})
    await till.heal()
    assert outcomes(await till.until(charge, "succeeded")) == [(kind, "succeeded")]
    assert (await till.paid(), await till.balance()) == ([100_00], (100_00, 0))


async def test_a_refund_is_held_while_unknown_and_made_once(till, proxied, kind):
    proxy = await proxied(kind)
    charge = await till.charge({"proxied": GOOD[kind]})

    async def hear_nothing(request, forward):
        await forward()
        return cut(request)

    proxy.behave = hear_nothing
    refund = (await till.refund(charge, amount=30_01, key="r")).ok()
    assert (refund["status"], await till.balance()) == ("confirming", (100_00, 30_01))
    assert (await till.refund(charge, amount=70_00)).problem == (422, "exceeds_original")
    await till.look_again(charge)
    proxy.behave = pass_on
    await till.until(refund, "succeeded")
    assert (await till.refund(charge, amount=30_01, key="r"))["id"] == refund["id"]
    await till.fault(kind, "reject:declined")
    await till.until((await till.refund(charge)).ok(), "failed")
    assert await till.balance() == (69_99, 0)
    await till.heal()
    assert (await till.until((await till.refund(charge)).ok(), "succeeded"))["amount"] == 69_99
    assert [one["refunded"] for one in await till.truths(kind)] == [100_00]
    assert (await till.balance(), await till.internal("receivable_from_proxied")) == ((0, 0), 0)
    assert await till.bank.findings() == []


async def test_a_dispute_debits_once_and_opens_a_case(till, kind):
    charge = await till.charge({kind: GOOD[kind]})
    (await till.bank.transfer(till.account, await till.bank.account(), 60_00)).ok()
    await till.fault(kind, "duplicate")
    await till.happen(kind, charge, "dispute")
    case = await till.case(charge, "charge_dispute")
    assert (await till.bank.post(f"/v1/providers/{kind}/reconciliations"))["discrepancies"] == 0
    assert await till.balance() == (-60_00, 0)
    assert (await till.refund(charge)).problem == (422, "exceeds_original")
    (await till.bank.resolve(case, "won")).ok()
    assert (await till.balance(), (await till.fresh(charge))["disputed"]) == ((40_00, 0), 0)


async def test_a_dispute_whose_webhook_is_lost_is_debited_once_however_old_its_payment(till, proxied, kind):
    await proxied(kind)
    first, second = [await till.charge({"proxied": GOOD[kind]}) for _ in range(2)]
    await till.advance(60 * DAY)
    await till.happen(kind, first, "dispute")
    await till.advance(60)
    (await till.bank.post("/v1/providers/proxied/reconciliations")).ok()
    assert await till.balance() == (100_00, 0)
    await till.happen(kind, second, "dispute")
    await till.advance(60)
    for _ in range(2):
        await sweep(till.bank.inside)
    for charge in (first, second):
        await till.case(charge, "charge_dispute")
    assert (await till.balance(), await till.bank.findings()) == ((0, 0), [])


async def test_a_webhook_needs_its_signature(till, kind):
    for headers in ({}, {"Stripe-Signature": "t=1,v1=é", "x-signature": "ts=1,v1=é"}):
        path = f"/v1/providers/{kind}/webhook?data.id=1"
        assert (await till.bank.send("POST", path, data=b"{}", headers=headers)).problem == (400, "bad_signature")
