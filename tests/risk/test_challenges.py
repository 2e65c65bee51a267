import asyncio
import time

import pyotp

from tests.risk.conftest import BELEM, answer, challenged, pay, payer, publish, reread
from tests.support.api import eventually


async def enrol(bank, customer):
    return pyotp.TOTP((await bank.post(f"/v1/customers/{customer['id']}/totp")).ok()["secret"])


def wrong_code(totp):
    near = {totp.at(time.time() + 30 * step) for step in range(-3, 4)}
    return next(code for code in map("{:06}".format, range(10)) if code not in near)


async def test_the_money_is_held_until_the_right_code_settles_it_with_its_fee(bank):
    ana, shop, fees = await payer(bank, 500_00), await bank.account(), await bank.account()
    totp = await enrol(bank, ana)
    payment = await challenged(bank, ana, shop, fee={"amount": 2_00, "destination": fees})
    assert await bank.balance(ana["account_id"]) == (499_99, 102_00)

    wrong = await answer(bank, payment, code=wrong_code(totp))
    assert (wrong["status"], wrong["tries_left"]) == ("pending", 2)
    code = totp.now()
    assert (await answer(bank, payment, code=f"{code[:3]} {code[3:]}"))["status"] == "passed"

    assert await reread(bank, payment) == ("settled", None)
    assert await bank.balance(ana["account_id"]) == (397_99, 0)
    assert (await bank.posted(shop), await bank.posted(fees)) == (100_01, 2_00)
    assert (await answer(bank, payment, code=code)).problem == (422, "challenge_not_pending")
    assert (await pay(bank, ana, shop, 1_00, location=BELEM))["status"] == "settled"
    events = [event["type"] for event in await bank.all("/v1/events") if event["data"]["id"] == payment["id"]]
    assert events == ["payment.challenged", "payment.settled"]
    assert await bank.findings() == []


async def test_one_code_passes_one_challenge(bank):
    ana, shop = await payer(bank), await bank.account()
    totp = await enrol(bank, ana)
    payments = [await challenged(bank, ana, shop) for _ in range(2)]
    code = totp.now()
    answers = await asyncio.gather(*(answer(bank, payment, code=code) for payment in payments))
    assert sorted(one["status"] for one in answers) == ["passed", "pending"]


async def test_simultaneous_guesses_get_three_tries_and_then_the_hold_is_free(bank):
    ana, shop = await payer(bank), await bank.account()
    code = wrong_code(await enrol(bank, ana))
    payment = await challenged(bank, ana, shop)
    answers = await asyncio.gather(*(answer(bank, payment, code=code) for _ in range(12)))
    assert sorted(one.status for one in answers) == [200] * 3 + [422] * 9
    assert await reread(bank, payment) == ("rejected", "challenge_failed")
    assert (await bank.balance(ana["account_id"]))[1] == 0


async def test_wrong_codes_across_challenges_lock_the_authenticator(bank):
    await publish(bank, challenge_tries=5)
    ana, shop = await payer(bank), await bank.account()
    totp = await enrol(bank, ana)
    *guessed, last = [await challenged(bank, ana, shop) for _ in range(3)]
    for payment in guessed * 5:
        (await answer(bank, payment, code=wrong_code(totp))).ok()
    assert (await answer(bank, last, code=totp.now())).problem == (422, "totp_locked")


async def test_an_authenticator_enrolled_after_the_challenge_cannot_answer_it(bank):
    ana, shop = await payer(bank), await bank.account()
    payment = await challenged(bank, ana, shop)
    assert (await answer(bank, payment, code="123456")).problem == (422, "totp_not_enrolled")
    totp = await enrol(bank, ana)
    assert (await answer(bank, payment, code=totp.now())).problem == (422, "totp_not_enrolled")


async def test_the_secret_is_shown_once_and_stored_sealed(bank):
    path = f"/v1/customers/{(await payer(bank))['id']}/totp"
    first, again = await bank.post(path, key="enrol"), await bank.post(path, key="enrol")
    assert pyotp.parse_uri(first["uri"]).secret == first["secret"]
    assert (again["id"], again["secret"], again["uri"]) == (first["id"], None, None)
    assert (await bank.delete(path))["status"] == "removed"
    assert (await bank.get(path)).status == 404


async def test_the_apps_word_needs_its_own_scope(bank):
    ana, shop = await payer(bank), await bank.account()
    payment, refused = await challenged(bank, ana, shop), await challenged(bank, ana, shop)
    path = f"/v1/challenges/{payment['challenge_id']}/answer"
    plain = await bank.new_api_key("challenges:write")
    trusted = await bank.new_api_key("challenges:write", "challenges:verify")
    assert (await bank.send_as(plain["secret"], "POST", path, json={"verified": True})).status == 403
    assert (await bank.send_as(trusted["secret"], "POST", path, json={"verified": True}))["status"] == "passed"
    assert (await answer(bank, refused, verified=False))["status"] == "failed"
    assert await reread(bank, refused) == ("rejected", "challenge_failed")


async def test_an_unanswered_challenge_expires_and_frees_the_hold_and_the_limit(bank):
    ana, shop = await payer(bank), await bank.account()
    payment = await challenged(bank, ana, shop)
    assert (await bank.post(f"/v1/customers/{ana['id']}/close")).status == 422
    await bank.advance_clock(301)

    async def has_ended():
        return await reread(bank, payment) == ("rejected", "challenge_failed")

    await eventually(has_ended)
    assert (await bank.get(f"/v1/challenges/{payment['challenge_id']}"))["status"] == "expired"
    assert (await bank.balance(ana["account_id"]))[1] == 0
    assert (await bank.get(f"/v1/customers/{ana['id']}/limits"))["limits"]["payment_daily"]["used"] <= 1


async def test_a_passed_challenge_moves_nothing_if_either_account_was_blocked_meanwhile(bank):
    ana, shop, other = await payer(bank), await bank.account(), await bank.account()
    to_blocked, from_blocked = await challenged(bank, ana, shop), await challenged(bank, ana, other)
    await bank.set_status(shop, "blocked")
    await answer(bank, to_blocked, verified=True)
    await bank.set_status(ana["account_id"], "blocked")
    await answer(bank, from_blocked, verified=True)
    assert await reread(bank, to_blocked) == ("rejected", "account_cannot_receive")
    assert await reread(bank, from_blocked) == ("rejected", "challenge_failed")
    assert await bank.balance(ana["account_id"]) == (100_000_00 - 2, 0)
    assert await bank.findings() == []
