"""A real Pix, through a server and a separate worker, against the SPI simulator."""

from tests.monitoring.collector import IN_TRACE
from tests.monitoring.scrapes import scrape_until
from tests.support import processes
from tests.support.api import eventually

PAYEE = {"type": "email", "key": "bia@example.com", "name": "Bia Lima"}


async def payer(api):
    account = (await api.customer("Ana Souza", tax_id="12345678909"))["account_id"]
    (await api.transfer(await api.cash(), account, 1000_00)).ok()
    (await api.post("/sandbox/spi/keys", PAYEE)).ok()
    return account


async def send_pix(api, account):
    body = {"source": account, "amount": 123_45, "key": PAYEE["key"]}
    return (await api.send("POST", "/v1/pix/payments", json=body, headers={"Idempotency-Key": "pix"} | IN_TRACE)).ok()


async def wait_until_settled(api, pix):
    async def is_settled():
        return (await api.get(f"/v1/pix/payments/{pix['id']}"))["status"] == "settled"

    await eventually(is_settled)


async def test_one_trace_follows_a_pix_through_risk_the_ledger_and_the_spi(servers, collector, monkeypatch):
    for name, value in collector.environment.items():
        monkeypatch.setitem(processes.ENVIRONMENT, name, value)
    server = await servers.start("--no-worker")
    await servers.start_worker(server)
    pix = await send_pix(server, await payer(server))
    await wait_until_settled(server, pix)

    hold = await collector.wait_for("risk.Authorise > ledger.PlaceHold")
    attempt = await collector.wait_for("POST /v1/pix/payments > commit > attempt pix")
    capture = await collector.wait_for("pix.Conclude > ledger.CaptureHold")
    answer = await collector.wait_for("POST /v1/pix/payments > commit > commit > pix.Conclude")
    assert pix["id"] in [span.attributes.get("lastro.id") for span in collector.paths().values()]
    assert (attempt.attributes["lastro.outcome"], attempt.failed) == ("pending", False)
    assert "pix.settled" in answer.attributes["lastro.events"]
    in_server, sender, settler = (span.resource["service.instance.id"] for span in (hold, attempt, capture))
    assert in_server != sender == settler
    for secret in (PAYEE["key"], PAYEE["name"], "Ana Souza", "12345678909"):
        assert secret.encode() not in collector.raw

    now = await scrape_until(server, lambda now: now("events_total", type="pix.settled", process=settler) == 1)
    assert now("requests_total", rail="pix", access="write", outcome="ok") == 1
    assert now("attempts_total", rail="pix", dependency="pix", process=sender) >= 1


async def test_a_pix_whose_answer_is_lost_shows_as_unknown_until_it_is_found(working_bank):
    bank = working_bank
    account = await payer(bank)
    (await bank.post("/sandbox/faults", {"target": "spi", "fault": "lose_response"})).ok()
    pix = await send_pix(bank, account)
    await scrape_until(bank, lambda now: now("flows", rail="pix", dependency="pix", state="unknown") == 1)
    await bank.delete("/sandbox/faults")
    await wait_until_settled(bank, pix)
    await scrape_until(bank, lambda now: not now("flows", dependency="pix"))
