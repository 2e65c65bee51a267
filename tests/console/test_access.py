import asyncio
import json
import re
import time

from tests.console.conftest import PASSWORD, enrol, invite
from tests.support.processes import lastro


async def sign_in(desk, name, code, password=PASSWORD, **form):
    await desk.get("/console/sign-in")
    return await desk.post("/console/sign-in", name=name, password=password, code=code, **form)


def next_code(totp):
    return totp.at(time.time() + 30)


async def test_every_page_wants_a_session_and_every_form_its_token(bank, desks):
    stranger, admin = await desks(bank), await desks(bank, "admin")
    open_to_all = ("sign-in", "sign-out", "language", "link/", ".css", ".svg")
    routes = [route for route in bank.inside.routes if route.path.startswith("/console")]
    assert len(routes) > 25
    for route in routes:
        path = re.sub(r"{.*?}", "x", route.path)
        if not any(part in path for part in open_to_all):
            await stranger.get("/console/sign-in")
            shown = await stranger.send(route.method, path, data={"csrf": stranger.csrf})
            assert shown.path == "/console/sign-in", path
        if route.method == "POST":
            assert (await admin.send("POST", path, data={"csrf": stranger.csrf})).status == 403, path
            foreign = await admin.send("POST", path, data={"csrf": admin.csrf}, headers={"Sec-Fetch-Site": "same-site"})
            assert foreign.status == 403, path
    assert (await bank.send("GET", "/console", allow_redirects=False)).status == 303  # an API key is no session


async def test_signing_in_takes_the_password_and_a_fresh_code(bank, desks):
    first, desk = await desks(bank, "viewer", "ana"), await desks(bank)
    code = next_code(first.totp)
    for name, password, typed in (("ana", "wrong password", code), ("ana", PASSWORD, "12345"), ("bia", PASSWORD, code)):
        assert (await sign_in(desk, name, typed, password)).status == 401
    as_typed = await sign_in(desk, " Ana ", f"{code[:3]} {code[3:]}", PASSWORD.replace("ç", "c\u0327"), back="//x.test")
    assert (as_typed.status, as_typed.path) == (200, "/console")
    assert (await sign_in(await desks(bank), "ana", code)).status == 401
    assert (await bank.database.fetchval("select password_hash from operator_logins")).startswith("$argon2id$")
    cookie = {cookie.key: cookie.value for cookie in desk.session.cookie_jar}
    await desk.post("/console/sign-out")
    assert (await (await desks(bank)).send("GET", "/console", cookies=cookie)).path == "/console/sign-in"
    actions = [record["action"] for record in await bank.all("/v1/audit-log")]
    assert {"enrol", "sign_in", "sign_in_failed", "sign_out"} <= set(actions)


async def test_five_wrong_tries_lock_an_operator_out_for_a_while(bank, desks):
    totp, desk = (await desks(bank, "viewer", "ana")).totp, await desks(bank)
    await desk.get("/console/sign-in")
    await asyncio.gather(*(desk.post("/console/sign-in", name="ana", password=PASSWORD, code="x") for _ in range(5)))
    assert (await sign_in(desk, "ana", next_code(totp))).status == 401
    await bank.database.execute("update operator_logins set locked_until = locked_until - interval '15 minutes'")
    assert (await sign_in(desk, "ana", next_code(totp))).path == "/console"


async def test_an_invitation_works_once_and_is_no_session(bank, desks):
    link, desk = await invite(bank, "ana", "admin"), await desks(bank)
    as_cookie = {"lastro_console": link.rpartition("/")[2]}
    assert (await (await desks(bank)).send("GET", "/console", cookies=as_cookie)).path == "/console/sign-in"
    await desk.get(link)
    assert "12 to 256" in (await desk.post(link, password="short", again="short", code="1")).text
    assert "code is wrong" in (await desk.post(link, password=PASSWORD, again=PASSWORD, code="1")).text
    await enrol(desk, link)
    assert "already used" in (await (await desks(bank)).get(link)).text


async def test_a_session_ends_when_idle_or_when_its_operator_is_disabled(bank, desks):
    admin, ana = await desks(bank, "admin"), await desks(bank, "viewer", "ana")
    await admin.post(re.search(r"/console/operators/\w+/disable", (await admin.get("/console/operators")).html)[0])
    assert (await ana.get("/console")).path == "/console/sign-in"
    assert (await sign_in(ana, "ana", next_code(ana.totp))).status == 401
    await bank.database.execute("update console_tokens set seen_at = seen_at - interval '31 minutes'")
    assert (await admin.get("/console")).path == "/console/sign-in"


async def test_roles_bound_what_an_operator_sees_and_does(bank, desks):
    viewer, analyst, account = await desks(bank, "viewer"), await desks(bank, "analyst"), await bank.account()
    for path in ("cases", "list/cases", "list/compliance_alerts", "audit", "approvals", "operators", "playground"):
        assert (await viewer.get(f"/console/{path}")).status == 403
    assert (await viewer.post(f"/console/r/{account}")).status == 403
    assert (await viewer.do("change_status", account, status="blocked", reason="x")).status == 403
    assert (await analyst.do("block_funds", account, amount="1", reason="x")).status == 403
    assert (await analyst.do("set_flag", name="a", enabled="on", percentage="100")).status == 403
    await analyst.do("change_status", account, status="blocked", reason="x")
    assert (await bank.get(f"/v1/accounts/{account}"))["status"] == "blocked"


async def test_live_data_has_no_playground_and_a_secure_cookie(live_bank, desks):
    assert (await (await desks(live_bank, "admin")).get("/console/playground")).status == 404
    shown = await (await desks(live_bank)).send("GET", "/console/sign-in", headers={"Host": "bank.example"})
    assert shown.headers["Set-Cookie"].endswith("HttpOnly; SameSite=Lax; Secure")
    assert "default-src 'none'" in shown.headers["Content-Security-Policy"]


async def test_the_command_line_makes_operators_and_links(servers, desks):
    server = await servers.start()
    printed = (
        await server.process.stdout.readuntil(b"/console/link/") + await server.process.stdout.readline()
    ).decode()
    link, desk = re.search(r"/console/link/\S+", printed)[0], await desks(server)
    assert (await desk.get(link)).path == "/console"
    assert (await (await desks(server)).get(link)).status == 422

    async def operators(*arguments):
        return (await lastro("operators", *arguments, "--data", str(server.data))).output

    await enrol(desk, re.search(r"/console/link/\S+", await operators("add", "Ana", "--role", "treasurer"))[0])
    await operators("role", "ana", "viewer")
    assert (await desk.get("/console")).path == "/console/sign-in"
    listed = [(one["name"], one["role"]) for one in json.loads(await operators("list", "--json"))]
    assert listed == [("ana", "viewer"), ("sandbox", "admin")]
