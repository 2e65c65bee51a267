"""Onboarding through real processes."""

import asyncio
import base64
import signal

import pytest

from lastro.storage.programs import find_programs
from tests.support.api import eventually, new_cpf
from tests.support.processes import run

KINDS = ["tax_id", "identity", "sanctions", "pep"]


async def test_no_personal_data_is_in_clear_in_a_dump_the_files_or_the_logs(servers, receivers):
    server, receiver = await servers.start(), await receivers()
    webhook = await server.post("/v1/webhooks", {"url": receiver.url})
    await server.post("/v1/sanctions-lists", {"name": "test", "entries": [{"name": "Zoroastro Quimbanda"}]})
    details = {"tax_id": "529.982.247-25", "email": "xanthippe@example.com", "phone": "(11) 98765-1234"}
    details |= {
        "address": "Rua Jabuticabeiras 1",
        "representatives": [{"name": "Ubirajara PEP", "tax_id": "111.444.777-35"}],
    }
    ana = await server.customer("Zoroastro Quimbanda", becomes="under_review", **details)
    assert (await server.apply("Zoroastro Quimbanda", **details)).problem == (422, "customer_exists")
    assert (await server.apply("Zoroastro Quimbanda", **details | {"phone": 11987651234})).status == 400
    for case in await server.open_cases(ana):
        await server.resolve(case, "approve", note="Spoke to Zoroastro.")
    await server.patch(f"/v1/customers/{ana['id']}", {"email": "xanthippe@example.org"})
    await server.wait_until(ana, "active")
    await server.get("/v1/customers", tax_id=details["tax_id"])
    await server.get(f"/v1/customers/{ana['id']}/export")
    await receiver.wait_for(7)

    dump = await run(find_programs() / "pg_dump", server.database_url)
    assert (dump.code, ana["id"] in dump.output) == (0, True)
    await server.stop()
    files = [server.log, *(path for path in server.data.rglob("*") if path.is_file())]
    haystacks = [dump.output.encode(), *(one.body for one in receiver.received), *(path.read_bytes() for path in files)]
    secrets = ["Zoroastro", "Quimbanda", "52998224725", "529.982", "11144477735", "xanthippe", "987651234", "Ubirajara"]
    for secret in (text.encode() for text in [*secrets, "Jabuticabeiras", webhook["secret"][6:]]):
        assert not any(secret in haystack for haystack in haystacks), secret
        assert secret.hex() not in dump.output
        assert base64.b64encode(secret).decode()[:8] not in dump.output


@pytest.mark.parametrize("answered", range(5))
async def test_a_kill_at_any_step_of_onboarding_loses_no_customer(servers, receivers, answered):
    """Kills the server while the provider holds back all but some checks, or before any was sent."""
    is_killed = False

    async def answer(request):
        if not is_killed and KINDS.index(request.json["kind"]) >= answered - 1:
            await asyncio.Event().wait()
        return {"result": "passed"}

    provider, receiver = await receivers(answer), await receivers()
    server = await servers.start(*["--no-worker"] * (answered == 0))
    await server.post("/v1/webhooks", {"url": receiver.url, "event_types": ["customer.active"]})
    for kind in KINDS:
        await server.post("/v1/kyc-providers", {"kind": kind, "url": provider.url})
    body = {"name": "Ana Souza", "tax_id": new_cpf()}
    ana = (await server.post("/v1/customers", body, key="k")).body

    async def at_the_step():
        passed = await server.all("/v1/kyc-checks", status="passed")
        return not answered or (len(provider.received), len(passed)) == (4, answered - 1)

    await eventually(at_the_step)
    await server.stop(signal.SIGKILL)
    is_killed = True
    again = await servers.start(data=server.data)
    await again.post("/sandbox/clock", {"advance_seconds": 15})  # the dead process's leases
    await again.wait_until(ana, "active")
    replay = await again.post("/v1/customers", body, key="k")
    assert (replay["id"], replay["status"], len(await again.all("/v1/customers"))) == (ana["id"], "active", 1)
    assert (await receiver.wait_for(1))[0].json["data"]["id"] == ana["id"]


async def test_a_worker_runs_the_flows_apart_and_sandbox_faults_outlive_a_kill(servers):
    server = await servers.start("--no-worker")
    await server.post("/sandbox/faults", {"target": "bureau", "fault": "reject:X1"})
    await server.stop(signal.SIGKILL)
    server = await servers.start("--no-worker", data=server.data)
    ana = (await server.apply()).body
    assert {backlog["most_attempts"] for backlog in (await server.get("/v1/flows"))["data"]} == {0}
    worker = await servers.start_worker(server)
    await server.wait_until(ana, "under_review")
    await server.delete("/sandbox/faults")
    await server.customer()
    worker.terminate()
    assert await worker.wait() == 0
