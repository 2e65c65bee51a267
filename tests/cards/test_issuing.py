import json

from lastro.cards.vault import luhn_digit
from tests.cards.network import authorizations, issue, message, revealed, reversal
from tests.support.api import eventually

DAY = 86_400


def test_check_digits_of_well_known_test_numbers():
    for number in ("4111111111111111", "5555555555554444", "378282246310005", "79927398713"):
        assert luhn_digit(number[:-1]) == number[-1]


async def test_a_card_is_issued_from_the_bin_and_revealed_only_under_its_own_scope(bank):
    ana = await bank.customer()
    await bank.patch("/v1/card-program", {"bin": "98765432", "validity_months": 12})
    issued = await bank.post("/v1/cards", {"account_id": ana["account_id"], "reference": "main"}, key="k")
    again = await bank.post("/v1/cards", {"account_id": ana["account_id"], "reference": "main"}, key="k")
    assert (issued.status, issued["status"], again.replayed, again.body) == (201, "active", True, issued.body)
    card = await revealed(bank, issued)
    assert (card.pan[:8], len(card.pan), card.pan[-4:]) == ("98765432", 16, issued["last4"])
    assert card.pan[-1] == luhn_digit(card.pan[:-1])
    assert card == await revealed(bank, issued)
    assert [one["id"] for one in await bank.all("/v1/cards", reference="main", status="active")] == [card.id]
    key = (await bank.new_api_key("cards:read", "cards:write"))["secret"]
    assert (await bank.send_as(key, "POST", f"/v1/cards/{card.id}/reveal")).status == 403
    audited = "select count(*) from events where type = 'audit' and data ->> 'action' = 'reveal_card'"
    assert await bank.database.fetchval(audited) == 2

    applicant = await bank.customer("Bia PEP", becomes="under_review")
    for account, code in [
        (await bank.account(), "customer_required"),
        (applicant["account_id"], "customer_required"),
        ("acc_nothing", "account_not_found"),
    ]:
        assert (await bank.post("/v1/cards", {"account_id": account})).problem == (422, code)


async def test_each_status_of_a_card_has_its_response_code(bank, line):
    card = await issue(bank, form="physical", controls={"purchase_limit": 50_00})

    async def after(action, body=None):
        answer = await bank.post(f"/v1/cards/{card.id}/{action}", body)
        return answer.body.get("code") or await line.code(message(card, 100))

    await bank.patch("/v1/card-program", {"scheme": "visa"})
    assert await line.code(message(card, 100)) == "78"
    assert [await after(action) for action in ("freeze", "activate", "freeze", "freeze", "activate", "unfreeze")] == [
        *("illegal_card_transition", "00", "78", "78", "illegal_card_transition", "00")
    ]
    new = (await bank.post(f"/v1/cards/{card.id}/replace", {"reason": "stolen"})).ok()
    assert (new["status"], new["replaces"], new["controls"]["purchase_limit"]) == ("inactive", card.id, 50_00)
    assert await line.code(message(card, 100)) == "43"
    assert [await after(action) for action in ("replace", "reveal", "unfreeze")] == [
        *("card_already_replaced", "card_cancelled", "illegal_card_transition")
    ]
    card = await revealed(bank, new)
    assert await after("activate") == "00"
    assert await line.code(message(card, 100, de14="9912")) == "54"
    await bank.set_status(card.account, "limited")
    assert await line.code(message(card, 100)) == "62"
    await bank.advance_clock(62 * 31 * DAY)
    assert await line.code(message(card, 100)) == "54"
    assert await after("cancel", {"reason": "lost"}) == "41"
    assert await line.code(message(card._replace(pan="4111111111111111"), 100)) == "14"
    events = [event["type"] for event in await bank.all("/v1/events", resource=card.id)]
    assert events == ["card.inactive", "card.active", "card.cancelled"]


async def test_controls(bank, line, card):
    async def under(controls, *messages):
        (await bank.patch(f"/v1/cards/{card.id}/controls", controls)).ok()
        return [await line.code(one) for one in messages]

    paris, recife = f"{'CAFÉ':22} {'PARIS':13} FRA", f"{'CAFÉ':22} {'RECIFE':13} BRA"
    first = message(card, 60_00)
    assert await under({"purchase_limit": 60_00}, message(card, 60_01), first) == ["61", "00"]
    assert await under({"daily_limit": 100_00}, message(card, 40_01), message(card, 40_00)) == ["61", "00"]
    assert await under({}, message(card, 1), reversal(first, 50_00), message(card, 10_00)) == ["61", "00", "00"]
    await bank.advance_clock(DAY)
    codes = [line.send(message(card, 10_00)) for _ in range(12)]
    assert sorted([(await code)["39"] for code in codes]) == ["00"] * 10 + ["61"] * 2
    bets, food = message(card, 1, de18="7995"), message(card, 1, de18="5411")
    assert await under({"daily_limit": None, "blocked_categories": ["7995"]}, bets, food) == ["57", "00"]
    assert await under({"allowed_categories": ["5411"]}, message(card, 1, de18="5812"), message(card, 1)) == ["57"] * 2
    online, chip = message(card, 1, de22="812"), message(card, 1, de22="072")
    assert await under({"allowed_categories": None, "online": False}, online, chip) == ["57", "00"]
    assert await under({"abroad": False}, message(card, 1, de43=paris), message(card, 1, de43=recife)) == ["57", "00"]
    abroad, home = (await authorizations(bank, card))[-2:]
    assert (abroad["reason"], home["merchant"]["name"]) == ("abroad_blocked", "CAFÉ RECIFE BRA")


async def test_proofs_that_nobody_checked_are_declined(bank, line, card):
    def with_pin(result=None):
        return message(card, 1, de52="0123456789ABCDEF", **({"de48": f"710408{result} "} if result else {}))

    wrong = f"{(int(card.cvv) + 1) % 1000:03}"
    assert [await line.code(message(card, 1, de48=f"T9203{cvv}")) for cvv in (wrong, card.cvv)] == ["63", "00"]
    chip = message(card, 1, de55="9F2608AABBCCDDEEFF0011")
    assert [await line.code(one) for one in (with_pin(), with_pin("V"), chip)] == ["05"] * 3
    await bank.patch("/v1/card-program", {"trusts_upstream_checks": True})
    chips = [message(card, 1, de55="9F2608AABBCCDDEEFF0011", de48=f"7104{check} ") for check in ("02V", "02I", "08V")]
    assert [await line.code(one) for one in (with_pin(), *chips)] == ["05", "00", "05", "05"]
    assert [await line.code(with_pin(result)) for result in "IIVIIIV"] == ["55", "55", "00", "55", "55", "55", "75"]
    await bank.post(f"/v1/cards/{card.id}/unblock-pin")
    assert await line.code(with_pin("V")) == "00"


async def test_closing_cancels_cards_and_erasure_forgets_where_they_were_used(bank, line):
    card = await issue(bank, funds=100)
    purchase = message(card, 100, "0200", de43=f"{'FARMACIA SIGILOSA':22} {'RECIFE':13} BRA")
    assert await line.code(purchase) == "00"
    export = (await bank.get(f"/v1/customers/{card.customer}/export")).ok()
    assert [len(export[name]) for name in ("cards", "card_authorizations")] == [1, 1]
    assert card.pan not in json.dumps(export)
    (await bank.post(f"/v1/customers/{card.customer}/erasure")).ok()
    assert (await bank.get(f"/v1/cards/{card.id}"))["cancelled_as"] == "account_closed"
    assert await line.code(message(card, 1)) == "62"
    await bank.advance_clock(12 * 366 * DAY)
    left = """select (select count(*) from texts where description like '%SIGILOSA%')
        + (select count(*) from card_messages) + (select count(*) from card_vault.card_numbers) = 0"""
    await eventually(lambda: bank.database.fetchval(left))
