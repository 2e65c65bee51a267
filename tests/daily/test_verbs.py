from lastro.cli.verbs.daily_desk import COLLECTIONS
from lastro.statements import store
from lastro.values.errors import Unavailable


async def test_a_days_work_at_the_command_line(bank, cli):
    await cli("accounts", "open", "Cash", "--kind", "system", "--reference", "cash")
    ana = (await cli("accounts", "open", "[red]Ana\x1b[2J", "--reference", "ana", "--json")).json["id"]
    listed = (await cli("accounts", "list")).out
    assert (ana in listed, "[red]Ana" in listed, "\x1b" in listed) == (True, True, False)
    limited = await cli("accounts", "list", "--limit", 1, "--json")
    assert (len(limited.json), "first 1" in limited.err) == (1, True)

    sent = (await cli("transfer", "cash", ana, "R$ 1.234,56", "--key", "k1", "--json")).json
    assert sent["id"] in (await cli("outcome", "k1")).out
    assert (await cli("outcome", "k2")).code == 3
    assert "two ways" in (await cli("transfer", "cash", "ana", "1.234")).err
    assert "No account" in (await cli("balance", "nobody")).err
    refused = await cli("transfer", "ana", "cash", "5000", "--json")
    assert (refused.code, refused.json["code"]) == (1, "insufficient_funds")
    await cli("reverse", sent["id"], "--amount", "34.56")
    first, second = [(await bank.hold(ana, sent["entries"][0]["account"], 100_00))["id"] for _ in range(2)]
    await cli("holds", "capture", first, "--amount", "50")
    assert (await cli("balance", "ana")).out == "posted R$ 1.150,00, held R$ 100,00, available R$ 1.050,00\n"
    assert second in (await cli("holds", "list", "--account", "ana")).out
    assert "released" in (await cli("holds", "release", second)).out
    assert "-R$ 34,56" in (await cli("entries", "ana", "--from", "yesterday")).out
    assert (await cli("entries", "ana", "--through", "31/01/2020", "--json")).json == []
    await cli("accounts", "status", "ana", "blocked", "--reason", "Fraud")
    assert "blocked" in (await cli("show", ana)).out


async def test_show_knows_only_routes_that_exist(bank):
    paths = {route.path for route in bank.inside.routes if route.method == "GET"}
    assert {f"/v1/{name}/{{id}}" for name in COLLECTIONS.values()} <= paths


async def test_an_unknown_outcome_gives_the_key_that_finishes_it(bank, cli, proxy):
    cash, ana, (url, _) = await bank.cash(), await bank.account(), await proxy(*["lose_response"] * 3)
    ran = await cli("transfer", cash, ana, "10", "--json", url=url)
    assert (ran.code, f"--key {ran.json['key']}" in ran.err) == (3, True)
    assert (await cli("transfer", cash, ana, "10", "--key", ran.json["key"])).code == 0
    assert await bank.posted(ana) == 10_00


async def test_a_statement_file_is_whole_or_absent(bank, cli, tmp_path, monkeypatch):
    ana = await bank.account(funds=100)
    assert ",1.00,1.00,BRL" in (await cli("statement", ana)).out
    assert (await cli("statement", ana, "-o", tmp_path / "a.ofx")).code == 0
    assert (tmp_path / "a.ofx").read_bytes().endswith(b"</OFX>\r\n")

    async def fail(*_, **__):
        raise Unavailable

    monkeypatch.setattr(store, "list_statement", fail)
    assert (await cli("statement", ana, "-o", tmp_path / "b.csv")).code == 2
    assert [path.name for path in tmp_path.iterdir()] == ["a.ofx"]
