import asyncio
import json
from collections import Counter

from lastro.telemetry.logs import configure_logs, log
from tests.support.api import eventually, movement
from tests.support.bank import running_bank


async def test_a_secret_is_shown_once_and_never_replayed(bank):
    body = {"name": "app", "scopes": ["ledger:read"]}
    first, again = [await bank.post("/v1/api-keys", body, key="k") for _ in range(2)]
    assert (await bank.send_as(first["secret"], "GET", "/v1/accounts")).status == 200
    assert again.body == first.body | {"secret": None} == (await bank.get(f"/v1/api-keys/{first['id']}")).body
    assert (await bank.post("/v1/api-keys", body | {"scopes": ["ledger:raed"]}))["field"] == "scopes"


async def test_idempotency_keys_belong_to_the_client_and_survive_a_rotation(bank):
    ana, cash = await bank.account(), await bank.cash()

    async def deposit(key):
        options = {"json": movement(cash, ana, 1), "headers": {"Idempotency-Key": "k"}}
        return await bank.send_as(key["secret"], "POST", "/v1/transfers", **options)

    old, other = await bank.new_api_key("ledger:write"), await bank.new_api_key("ledger:write")
    first = await deposit(old)
    new = (await bank.post(f"/v1/api-keys/{old['id']}/rotate", {"grace_seconds": 60})).ok()
    assert [(await deposit(key))["id"] == first["id"] for key in (old, new, other)] == [True, True, False]
    assert (await bank.post(f"/v1/api-keys/{old['id']}/rotate")).problem == (422, "api_key_not_active")
    await bank.advance_clock(60)

    async def old_is_refused():
        return (await deposit(old)).status == 401

    await eventually(old_is_refused, seconds=5)
    assert (await deposit(new)).replayed


async def test_a_revocation_reaches_another_process_within_seconds(bank):
    key = await bank.new_api_key("ledger:read")
    async with running_bank(bank.database_url) as other:
        assert (await other.send_as(key["secret"], "GET", "/v1/accounts")).status == 200
        assert (await bank.delete(f"/v1/api-keys/{key['id']}"))["status"] == "revoked"
        assert (await bank.send_as(key["secret"], "GET", "/v1/accounts")).status == 401

        async def refused():
            return (await other.send_as(key["secret"], "GET", "/v1/accounts")).status == 401

        await eventually(refused, seconds=5)


async def test_a_key_cannot_make_take_or_revoke_a_stronger_one(bank):
    manager = await bank.new_api_key("api_keys:write", "ledger:read")
    [admin] = await bank.all("/v1/api-keys", client="admin")
    for method, path, body, status in [
        ("POST", "/v1/api-keys", {"name": "a", "scopes": ["ledger:read"]}, 201),
        ("POST", "/v1/api-keys", {"name": "a", "scopes": ["ledger:write"]}, 403),
        ("POST", "/v1/api-keys", {"name": "a", "scopes": ["*"]}, 403),
        ("POST", "/v1/api-keys", {"name": "a", "scopes": ["ledger:read"], "rate_limit": None}, 403),
        ("POST", f"/v1/api-keys/{admin['id']}/rotate", {}, 403),
        ("DELETE", f"/v1/api-keys/{admin['id']}", None, 403),
    ]:
        assert (await bank.send_as(manager["secret"], method, path, json=body)).status == status


async def test_a_rate_limit_refuses_one_client_and_no_other(bank):
    key = await bank.new_api_key("ledger:read", rate_limit=2)
    answers = await asyncio.gather(*(bank.send_as(key["secret"], "GET", "/v1/accounts") for _ in range(20)))
    counts = Counter(answer.problem for answer in answers)
    assert (counts[200, None] >= 2, counts[429, "rate_limited"] >= 10) == (True, True)
    assert {answer.headers.get("Retry-After") for answer in answers} == {None, "1"}
    assert (await bank.get("/v1/accounts")).status == 200


async def test_a_kill_switch_stops_its_rail_everywhere_and_leaves_keys_free(working_bank):
    bank = working_bank
    ana, cash = await bank.account(), await bank.cash()
    async with running_bank(bank.database_url) as other:
        await other.post("/v1/flags", {"name": "rail.transfers", "enabled": False})
        assert (await other.transfer(cash, ana, 1, key="k")).problem == (503, "unavailable")

    async def stopped():
        return (await bank.hold(cash, ana, 1)).status == 503

    await eventually(stopped, seconds=5)
    assert (await bank.apply()).status == 201
    await bank.post("/v1/flags", {"name": "rail.transfers", "enabled": True})
    again = await bank.transfer(cash, ana, 1, key="k")
    assert (again.status, again.replayed) == (201, False)
    assert (await bank.post("/v1/flags", {"name": "rail.transfer", "enabled": False}))["field"] == "name"


async def test_a_roll_out_grows_without_dropping_anyone(bank):
    chosen = []
    for percentage in (0, 20, 60, 100):
        await bank.post("/v1/flags", {"name": "new-screen", "enabled": True, "percentage": percentage})
        answers = await asyncio.gather(*(bank.get("/v1/flags/new-screen", subject=f"cus_{n}") for n in range(300)))
        chosen.append({n for n, answer in enumerate(answers) if answer["on"]})
        assert abs(len(chosen[-1]) - 3 * percentage) <= (0 if percentage in (0, 100) else 25)
    assert chosen[0] < chosen[1] < chosen[2] < chosen[3]
    assert len(await bank.all("/v1/flags")) == 1


def test_logs_take_only_safe_fields_and_redact_what_slips_in(capsys):
    configure_logs()
    slips = "123.456.789-09 12345678909 12.ABC.345/01DE-35 ana@example.com (11) 91234-5678 +5511912345678"
    log.info("something", name="Ana", balance=100, cause=slips, id="acc_9e3779b97f4a7c15f39d")
    line = json.loads(capsys.readouterr().err)
    assert set(line) == {"event", "cause", "id", "level", "timestamp"}
    assert (line["id"], any(character.isdigit() or character == "@" for character in line["cause"])) == (
        "acc_9e3779b97f4a7c15f39d",
        False,
    )
