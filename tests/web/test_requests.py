import asyncio
import re

import aiohttp
import pytest

from lastro.app import CONTEXTS
from lastro.ledger import views
from lastro.web import bodies
from lastro.web.context import Context
from lastro.web.raw import RawRequest, RawResponse
from lastro.web.routing import Routes
from tests.support.api import eventually, item, movement
from tests.support.bank import running_bank


def nested(levels):
    return {"a": nested(levels - 1)} if levels else 1


async def test_bad_input_is_refused_by_the_name_of_its_field(bank):
    ana, bia = await bank.account(funds=100), await bank.account()
    good, entry = movement(ana, bia, 1), {"account": ana, "amount": 1}
    cases = [
        ("/v1/transfers", good | {"amount": bad}, "amount") for bad in (0, -1, 1.0, "1", True, None, 2**53, 10**40)
    ]
    cases += [
        ("/v1/transfers", good | {"ammount": 1}, "ammount"),
        ("/v1/transfers", {"source": ana, "amount": 1}, "destination"),
        ("/v1/transfers", good | {"description": "x" * 1001}, "description"),
        ("/v1/transfers", good | {"description": "a\0b"}, "description"),
        ("/v1/transfers", good | {"reference": "a\0b"}, "reference"),
        ("/v1/transfers", good | {"metadata": {"a": [{"\0": 1}]}}, "metadata"),
        ("/v1/transfers", good | {"metadata": nested(17)}, "metadata"),
        ("/v1/transfers", good | {"metadata": {"a": "x" * 17_000}}, "metadata"),
        ("/v1/transactions", {"entries": [entry]}, "entries"),
        ("/v1/transactions", {"entries": [entry] * 1001}, "entries"),
        ("/v1/transactions", {"entries": [entry, entry | {"amount": 0}]}, "entries[1]"),
        ("/v1/transactions", {"entries": [entry, {"account": bia}]}, "entries[1].amount"),
        ("/v1/holds", good | {"expires_in": 10**12}, "expires_in"),
        ("/v1/accounts", {"name": " "}, "name"),
        ("/v1/accounts", {"name": "A", "kind": "system", "overdraft_limit": 1}, "overdraft_limit"),
    ]
    for path, body, field in cases:
        answer = await bank.post(path, body)
        assert (answer.problem, answer["field"]) == ((400, "invalid_request"), field)
        assert field in answer["detail"] or field == "overdraft_limit"
        assert answer.headers["Content-Type"] == "application/problem+json"
    assert await bank.posted(ana) == 100
    assert (await bank.transfer(ana, bia, 1, metadata=nested(16), description="x" * 1000)).status == 201


async def test_bodies_that_are_not_json_are_refused(bank):
    deep = b'{"name":"a","metadata":{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}}"
    for raw in [b"", b"{", b"[]", b"name=a", b'{"name":"\xff"}', b'{"name":"\\ud800"}', deep, b'{"name":NaN}']:
        assert (await bank.post("/v1/accounts", data=raw)).problem == (400, "invalid_request"), raw[:30]
        assert (await bank.post("/v1/transfers/batch", data=b'{"items":[%s]}' % raw)).status in (200, 400)


async def test_bad_queries_are_refused_by_name(bank):
    for query, field in [
        ("limit=1001", "limit"),
        ("limit=1&limit=2", "limit"),
        ("referense=a", "referense"),
        ("reference=%00", "reference"),
        ("to=20270102", "to"),
        ("from=null", "from"),
        ("from=2027-01-01T00:00:00", "from"),
        ("to=0001-01-01T00:00:00%2B23:00", "to"),
    ]:
        answer = await bank.get(f"/v1/accounts?{query}")
        assert (answer.status, answer["field"]) == (400, field)


async def test_a_body_past_the_limit_is_refused_whether_or_not_it_declares_its_length(bank):
    async def in_chunks(raw):
        for start in range(0, len(raw), 1000):
            yield raw[start : start + 1000]

    padded = b'{"name": "Ana"' + b" " * 250_000 + b"}"
    for wrap in (bytes, in_chunks):
        assert (await bank.post("/v1/accounts", data=wrap(padded))).status == 201
        assert (await bank.post("/v1/accounts", data=wrap(padded + b" " * 20_000_000))).problem == (
            413,
            "body_too_large",
        )


async def test_large_bodies_share_a_bounded_allowance_which_small_ones_never_need(database_url, monkeypatch):
    monkeypatch.setattr(bodies, "BYTES_IN_FLIGHT", 100_000)
    padded, finish = b'{"name": "Ana"' + b" " * 70_000, asyncio.Event()

    async def stalling():
        yield padded
        await finish.wait()
        yield b"}"

    async with running_bank(database_url) as bank:
        held = asyncio.ensure_future(bank.post("/v1/accounts", data=stalling()))
        await asyncio.sleep(0.5)

        async def refused():
            return held.done() or (await bank.post("/v1/accounts", data=padded + b"}")).status == 503

        await eventually(refused)
        assert (await bank.post("/v1/accounts", {"name": "Ana"})).status == 201
        finish.set()
        await held
        for _ in range(5):  # each answer gives its share back
            assert (await bank.post("/v1/accounts", data=padded + b"}")).status == 201


async def test_every_route_refuses_a_missing_key_and_a_wrong_scope(bank):
    keys = {scope: (await bank.new_api_key(scope))["secret"] for scope in ("ledger:read", "flows:read")}
    assert len(bank.inside.routes) > 60
    for route in (route for route in bank.inside.routes if route.scope != "public"):
        path = re.sub(r"{.*?}", "x", route.path)
        for authorization in (None, "Bearer wrong", f"Basic {bank.api_key}"):
            answer = await bank.send(route.method, path, headers={"Authorization": authorization})
            assert (answer.problem, answer.headers["WWW-Authenticate"]) == ((401, "unauthorized"), "Bearer")
        if route.scope != "any":
            answer = await bank.send_as(
                keys["flows:read" if route.scope == "ledger:read" else "ledger:read"], route.method, path
            )
            assert answer.problem == (403, "forbidden")


async def test_an_api_key_is_stored_only_as_a_digest(bank):
    [stored] = await bank.database.fetch("select api_keys::text from api_keys")
    assert bank.api_key.rpartition("_")[2] not in stored[0]
    assert bank.api_key.encode().hex() not in stored[0]


async def test_unknown_routes_and_methods_get_problems(bank):
    assert (await bank.get("/v1/nothing")).problem == (404, "not_found")
    answer = await bank.send("DELETE", "/v1/accounts")
    assert (answer.problem, "POST" in answer.headers["Allow"]) == ((405, "method_not_allowed"), True)


async def test_probes_and_documentation_need_no_key_and_nothing_from_outside(bank):
    page = (await bank.send("GET", "/docs", headers={"Authorization": None})).ok().decode()
    assert "//" not in page
    for path in ["/healthz", "/readyz", *re.findall(r'"(/[^"]+)"', page)]:
        assert (await bank.send("GET", path, headers={"Authorization": None})).status == 200
    assert (await bank.get("/openapi.json"))["openapi"] == "3.1.0"


async def test_a_fault_after_the_commit_is_never_told_as_a_failure(bank, monkeypatch):
    ana, bia = await bank.account(funds=100), await bank.account()
    monkeypatch.setattr(views, "transaction", lambda _: 1 / 0)
    assert (await bank.transfer(ana, bia, 1, key="k")).problem == (503, "outcome_unknown")
    assert (await bank.batch([item("k", ana, bia, 1)]))["results"][0]["replayed"]


async def test_odd_bytes_and_broken_uploads_get_answers_and_no_fault(database_url, capsys):
    routes = Routes("Test")

    @routes.post("/raw", scope="public", raw=True)
    async def echo(call: object, request: RawRequest) -> RawResponse:
        return RawResponse(202, "text/plain", request.body + request.headers["x-plain"].encode())

    async with running_bank(database_url, contexts=[*CONTEXTS, Context(routes=routes)]) as bank:
        echoed = await bank.send("POST", "/raw?a=%ff", data=b"\xff", headers={"X-Plain": "!", "X-Odd": "ação"})
        assert (echoed.status, echoed.body) == (202, b"\xff!")
        for path in ("/v1/accounts/%ff%00", "/v1/accounts?reference=%ff", "/v1/idempotency-keys/%ff"):
            assert (await bank.send("GET", path)).status < 500
        for length in (100, 100_000):
            _, writer = await asyncio.open_connection("127.0.0.1", bank.url.rpartition(":")[2])
            head = f"POST /v1/accounts HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {bank.api_key}\r\n"
            writer.write(f'{head}Content-Length: {length}\r\n\r\n{{"name": "cut short"}}'.encode())
            await asyncio.sleep(0.1)
            writer.close()
        await asyncio.sleep(0.1)
        assert await bank.all("/v1/accounts") == []
    assert "failed" not in "".join(capsys.readouterr())


async def test_a_stream_that_fails_never_passes_for_whole(database_url):
    routes = Routes("Test")

    @routes.get("/stream/{ending}", scope="public")
    async def stream(call: object, ending: str) -> RawResponse:
        async def chunks():
            yield b"a"
            await asyncio.sleep(0.05)
            yield {"well": b"b"}[ending]

        return RawResponse(200, "text/plain", chunks())

    async with running_bank(database_url, contexts=[*CONTEXTS, Context(routes=routes)]) as bank:
        assert (await bank.get("/stream/well")).body == b"ab"
        with pytest.raises(aiohttp.ClientError):
            await bank.get("/stream/badly")
