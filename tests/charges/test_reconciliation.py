import pytest

from lastro.cli.verbs.charges_settlement_files import read_settlement
from lastro.values.errors import SetupError
from tests.charges.support import GOOD
from tests.support.processes import lastro


async def post_to(till, kind, path, **options):
    url, headers = till.bank.inside.simulator_urls[kind] + path, {"Authorization": "Bearer sk_test"}
    async with till.bank.session.post(url, headers=headers, **options) as response:
        assert response.ok


async def test_a_providers_list_shows_what_we_missed_and_what_is_not_ours(till):
    await till.provider("own", "mercadopago")
    charge = await till.charge({"own": "APRO"})
    # The search lags, so only asking by id shows that nothing is missing.
    assert (await till.bank.post("/v1/providers/own/reconciliations"))["matched"] == 1
    payment = {"transaction_amount": 100, "token": "APRO", "payer": {}}
    await post_to(
        till, "mercadopago", "/v1/payments", json=payment | {"external_reference": charge["attempts"][0]["id"]}
    )
    for _ in range(101):
        await post_to(till, "mercadopago", "/v1/payments", json=payment | {"transaction_amount": 0.07})
    await till.advance(60)
    for _ in range(2):
        run = (await till.bank.post("/v1/providers/own/reconciliations")).ok()
        assert (run["matched"], run["discrepancies"], run["gap"]) == (2, 101, 707)
    assert len(await till.bank.all("/v1/cases", kind="discrepancy")) == 101
    (await till.bank.resolve(await till.case(charge, "charge_paid_twice"), "credit")).ok()
    assert await till.balance() == (200_00, 0)
    await till.fault("mercadopago", "http_500")
    assert (await till.bank.post("/v1/providers/own/reconciliations")).problem == (503, "unavailable")


async def test_a_settlement_file_posts_fees_and_payouts_once(till, tmp_path):
    charge = await till.charge(GOOD, amount=1500_00)
    refund = await till.until((await till.refund(charge, amount=100_00)).ok(), "succeeded")
    for _ in range(101):
        await post_to(till, "stripe", "/v1/payment_intents", data={"amount": 50, "currency": "brl"})
    report = tmp_path / "repasse.csv"
    report.write_text(
        f"Tipo;ID;Valor;Tarifa\npagamento;{charge['attempts'][0]['provider_id']};R$ 1.500,00;-59,85\n"
        f"estorno;{refund['provider_id']};-100,00;3,99\ntarifa;fee_1;-10,00;\nrepasse;po_1;-1.334,14;0\n"
    )
    env = {"LASTRO_URL": till.bank.url, "LASTRO_API_KEY": till.bank.api_key}
    finished = await lastro("providers", "settle", "stripe", report, env=env)
    assert (finished.code, "4 matched, 0 differ" in finished.output) == (0, True), finished.output
    finished = await lastro("providers", "reconcile", "stripe", env=env)
    assert (finished.code, "1 matched, 0 differ" in finished.output) == (0, True), finished.output

    lines = read_settlement(report, currency="BRL", encoding="utf-8")
    lines[0]["fee"] += 1
    lines.append({"type": "payment", "id": "pi_stranger", "amount": 5_00})
    run = (await till.bank.post("/v1/providers/stripe/settlements", {"lines": lines})).ok()
    assert (run["discrepancies"], run["gap"]) == (2, 5_01)
    roles = ("receivable_from_stripe", "provider_fees", "provider_payouts")
    assert [await till.internal(role) for role in roles] == [0, -65_86, -1334_14]
    assert await till.bank.findings() == []


def amount_of(tmp_path, typed):
    (path := tmp_path / "report.csv").write_text(f'type,id,amount\npayout,po_1,"{typed}"\n')
    return read_settlement(path, currency="BRL", encoding="utf-8")[0]["amount"]


@pytest.mark.parametrize("typed", ["1234.5", "1234,50", "1.234,50", "1,234.50", "-R$ 1 234,50", "(1234.50)"])
def test_amounts_are_read_as_people_write_them(tmp_path, typed):
    assert amount_of(tmp_path, typed) == 1234_50


@pytest.mark.parametrize("typed", ["1.234", "1,234", "1.234.50", "12,3456", "1e3", "0", "dez"])
def test_an_amount_that_could_be_misread_is_refused_by_its_line(tmp_path, typed):
    with pytest.raises(SetupError, match="line 2"):
        amount_of(tmp_path, typed)
