import asyncio

import pytest

from lastro.cases.model import CaseKind
from lastro.console.actions import ACTIONS, case_needs_two
from lastro.console.amounts import parse_amount
from lastro.console.api import Operations
from lastro.console.model import Power
from lastro.console.proposals import expire_proposals
from lastro.values.errors import InvalidRequest
from tests.support.api import eventually


async def test_money_moves_once_and_only_when_a_second_operator_approves(bank, desks):
    ana, bia, analyst = [await desks(bank, role) for role in ("treasurer", "treasurer", "analyst")]
    source, destination = await bank.account(funds=5_000_00), await bank.account()
    form = {"destination": destination, "amount": "R$ 1.234,56", "description": "Aluguel da Ana", "key": "one form"}
    asked = await ana.do("make_transfer", source, **form)
    assert (await ana.do("make_transfer", source, **form)).path == asked.path
    assert "Another operator must approve" in (await ana.post(f"{asked.path}/approve")).text
    assert (await analyst.post(f"{asked.path}/approve")).status == 403
    assert await bank.posted(destination) == 0
    assert "R$1,234.56" in (await bia.get(asked.path)).text
    await asyncio.gather(*(bia.post(f"{asked.path}/approve") for _ in range(4)))
    assert await bank.posted(destination) == 1_234_56
    ended = (await bia.get(asked.path)).text
    assert "done" in ended
    assert "Aluguel" not in ended
    acts = {record["action"]: record["client"] for record in await bank.all("/v1/audit-log")}
    assert acts["propose"] != acts["approve_proposal"] == acts["create_transfer"]
    assert await bank.findings() == []


async def test_an_approval_that_could_not_run_can_run_again(bank, desks):
    ana, bia = await desks(bank, "treasurer"), await desks(bank, "treasurer")
    source, destination = await bank.account(funds=100), await bank.account()
    asked = await ana.do("make_transfer", source, destination=destination, amount="1")
    await bank.post("/v1/flags", {"name": "rail.transfers", "enabled": False})
    assert (await bia.post(f"{asked.path}/approve")).status == 503
    assert (await ana.post(f"{asked.path}/reject")).status == 422  # it may have run, so it cannot be withdrawn
    await bank.post("/v1/flags", {"name": "rail.transfers", "enabled": True})
    await bia.post(f"{asked.path}/approve")
    assert await bank.posted(destination) == 100


async def test_a_refused_withdrawn_or_expired_request_moves_nothing(bank, desks):
    ana, bia = await desks(bank, "treasurer"), await desks(bank, "treasurer")
    source, destination = await bank.account(funds=100), await bank.account()
    large, withdrawn, old = [
        (await ana.do("make_transfer", source, destination=destination, amount=amount)).path for amount in "911"
    ]
    assert "insufficient_funds" in (await bia.post(f"{large}/approve")).text
    await ana.post(f"{withdrawn}/reject")
    assert (await bia.post(f"{withdrawn}/approve")).status == 422
    await bank.advance_clock(86_400)
    assert (await bia.post(f"{old}/approve")).status == 422
    await expire_proposals(bank.inside)
    assert "expired" in (await bia.get(old)).text
    assert await bank.posted(destination) == 0


async def test_a_case_that_moves_money_takes_two_and_a_review_takes_one(working_bank, desks):
    bank = working_bank
    analyst, treasurer = await desks(bank, "analyst"), await desks(bank, "treasurer")
    closed, other = await bank.account(), await bank.account()
    await bank.set_status(closed, "closed")
    await bank.post("/v1/forced-transfers", {"source": await bank.cash(), "destination": closed, "amount": 700})
    [case] = await bank.all("/v1/cases", kind="suspense")
    assert "-R$7.00" in (await analyst.get(f"/console/r/{case['subject']}")).text  # though no resource owns it
    asked = await analyst.do("resolve_case", case["id"], action="post", note="Found the owner.", account=other)
    assert await bank.posted(other) == 0
    await treasurer.post(f"{asked.path}/approve")
    assert await bank.posted(other) == 700
    customer = await bank.customer("Ana PEP", becomes="under_review")
    [case] = await bank.open_cases(customer)
    await analyst.do("resolve_case", case["id"], action="approve", note="Income is sound.")
    await bank.wait_until(customer, "active")


async def test_each_action_reaches_its_route(working_bank, desks, receivers):
    bank = working_bank
    ana, bia = await desks(bank, "admin"), await desks(bank, "admin")

    async def do(action, subject, **form):
        assert f'id="{action}"' in (await ana.get(f"/console/r/{subject}")).html
        shown = await ana.do(action, subject, **form)
        if ACTIONS[action].power == Power.MONEY:
            shown = await bia.post(f"{shown.path}/approve")
            assert '">done<' in shown.html, shown.text
        assert shown.status == 200, shown.text

    customer, shop = await bank.customer(), await bank.account()
    account = customer["account_id"]
    await do("reverse", (await bank.transfer(await bank.cash(), account, 100_00))["id"], amount="10")
    await do("capture_hold", (await bank.hold(account, shop, 20_00))["id"], amount="5")
    await do("release_hold", (await bank.hold(account, shop, 20_00))["id"])
    block = await bank.post(f"/v1/accounts/{account}/blocks", {"amount": 100, "reason": "An order"})
    await do("release_block", block["id"], reason="Lifted")
    assert await bank.balance(account) == (85_00, 0)

    for play in ("receive_pix", "collect_charge"):
        await ana.post("/console/playground/play", play=play, account=account, amount="8")
    [pix] = await eventually(lambda: bank.all("/v1/pix/received", status="received"))
    [charge] = await eventually(lambda: bank.all("/v1/charges", status="succeeded"))
    await do("return_pix", pix["id"], amount="1", reason="MD06")
    await do("refund_charge", charge["id"], amount="2")
    await ana.sees(f"/console/r/{account}", "Posted R$98.00")

    card = (await bank.post("/v1/cards", {"account_id": account}))["id"]
    webhook = (await bank.post("/v1/webhooks", {"url": (await receivers()).url}))["id"]
    rules = (await bank.post("/v1/risk/rules", {"definition": {}}))["id"]
    await do("freeze_card", card)
    await do("unfreeze_card", card)
    await do("resend_failed", webhook)
    await do("switch_webhook", webhook, status="disabled")
    await do("roll_out_rules", rules, mode="off", percentage="100")
    await do("screen_again", customer["id"])
    assert (await bank.get(f"/v1/webhooks/{webhook}"))["status"] == "disabled"
    assert (await bank.get(f"/v1/risk/rules/{rules}"))["mode"] == "off"
    for path in ("list/refunds", "list/blocks", "approvals?show=all", "audit", "risk"):
        assert (await ana.get(f"/console/{path}")).status == 200


async def test_whatever_moves_money_or_settles_an_unknown_takes_two(bank):
    operations = bank.inside.get(Operations)
    for action in ACTIONS.values():
        assert action.power == Power.MONEY or not operations[action.operation].route.moves_money
    needing_two = {kind.name for kind in bank.inside.extensions(CaseKind) if case_needs_two(kind)}
    assert {"suspense", "charge_unknown", "refund_unknown", "charge_paid_twice", "pix_unconfirmed"} <= needing_two


@pytest.mark.parametrize("typed", ["1234,5", "1234.50", "1.234,50", "1,234.50", "R$\u00a01.234,50", "r$ 1 234,50"])
def test_an_amount_reads_the_same_however_it_is_typed(typed):
    assert parse_amount(typed) == 1_234_50


@pytest.mark.parametrize("typed", ["1.234", "1,234", "", "-5", "1,2,3", "12,345.678", "0,001", "1e3", "9" * 5000])
def test_a_doubtful_amount_is_refused(typed):
    with pytest.raises(InvalidRequest):
        parse_amount(typed)
