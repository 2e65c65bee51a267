import json

from lastro.access.privacy import PersonalData
from tests.support.api import eventually

YEAR = 366 * 86_400
DETAILS = {"tax_id": "123.456.789-09", "email": "ana@example.com", "phone": "+5511912345678", "monthly_income": 5000_00}


async def test_every_table_says_how_it_is_exported_and_erased(bank):
    query = """
        select relname from pg_class
        where relnamespace::regnamespace::text not in ('pg_catalog', 'information_schema')
          and relkind in ('r', 'p') and not relispartition
    """
    declared = [table.rpartition(".")[2] for holder in bank.inside.extensions(PersonalData) for table in holder.tables]
    assert sorted(declared) == sorted(name for (name,) in await bank.database.fetch(query))


async def test_an_export_has_everything_but_suspicions(working_bank):
    bank = working_bank
    ana = await bank.customer("Ana PEP SANCTIONED", becomes="under_review", **DETAILS)
    for case in await bank.open_cases(ana):
        await bank.resolve(case, "approve")
    await bank.patch(f"/v1/customers/{ana['id']}", {"email": "new@example.com"})
    await bank.transfer(await bank.cash(), ana["account_id"], 100, description="salary", metadata={"employer": "x"})
    await bank.hold(ana["account_id"], await bank.cash(), 10)
    export = (await bank.get(f"/v1/customers/{ana['id']}/export")).ok()
    assert (export["details"]["tax_id"], export["details"]["email"]) == ("12345678909", "new@example.com")
    assert {"field": "email", "version": 1, "value": "ana@example.com"} in export["details_history"]
    assert [(line["description"], line["metadata"]) for line in export["statement"]] == [("salary", {"employer": "x"})]
    assert (export["balance"]["held"], len(export["holds"])) == (10, 1)
    assert [case["kind"] for case in export["cases"]] == ["kyc_review"]
    assert export["accesses"][-1]["action"] == "export_customer"
    assert "sanctions" not in json.dumps(export)


async def test_erasure_destroys_contacts_now_and_the_rest_when_retention_ends(working_bank):
    bank = working_bank
    ana, bia = await bank.customer("Ana PEP", becomes="under_review", **DETAILS), await bank.customer("Bia Lima")
    [case] = await bank.open_cases(ana)
    await bank.resolve(case, "approve")
    cash, path = await bank.cash(), f"/v1/customers/{ana['id']}"
    await bank.transfer(cash, bia["account_id"], 5, description="for Bia")
    deposit = await bank.transfer(cash, ana["account_id"], 100, description="for Ana", key="k")
    assert (await bank.post(f"{path}/erasure")).problem == (422, "account_not_empty")
    hold = await bank.hold(ana["account_id"], cash, 100, description="Ana withdraws", metadata={"who": "Ana"})
    await bank.post(f"/v1/holds/{hold['id']}/capture")
    await bank.set_status(ana["account_id"], "limited")

    requested = await bank.post(f"{path}/erasure")
    erasure = requested["erasure"]
    assert (requested["status"], erasure["status"], "Lei 9.613" in erasure["legal_basis"]) == (
        "closed",
        "retaining",
        True,
    )
    assert erasure["retain_until"] in {f"{int(erasure['requested_at'][:4]) + years}-01-01" for years in (10, 11)}
    assert (await bank.post(f"{path}/erasure")).body == requested.body
    await bank.post("/sandbox/clock", {"advance_seconds": 9 * YEAR})
    kept = await bank.get(path)
    assert (kept["email"], kept["phone"], kept["tax_id"]) == (None, None, "12345678909")

    await bank.post("/sandbox/clock", {"advance_seconds": 2 * YEAR})
    await eventually(lambda: bank.all("/v1/events", type="customer.erased"))
    assert {
        field: value for field, value in (await bank.get(path)).body.items() if field in (*DETAILS, "name") and value
    } == {}
    assert await bank.all("/v1/customers", tax_id=DETAILS["tax_id"]) == []
    file = await bank.get(f"/v1/cases/{case['id']}")
    assert (file["evidence"], file["notes"]) == ({}, [])
    assert await bank.database.fetchval("select count(*) from texts t where t::text similar to '%(Ana|a test)%'") == 0
    replay = await bank.transfer(cash, ana["account_id"], 100, description="for Ana", key="k")
    assert (replay["id"], replay["description"], replay["entries"]) == (deposit["id"], None, deposit["entries"])
    assert (await bank.get(f"/v1/customers/{bia['id']}"))["name"] == "Bia Lima"
    assert (await bank.all(f"/v1/accounts/{bia['account_id']}/entries"))[0]["description"] == "for Bia"
    assert (await bank.get(f"{path}/export"))["details"] == {}
    assert await bank.findings() == []


async def test_reads_of_personal_data_and_administrative_acts_are_audited(bank):
    key = await bank.new_api_key("customers:read")
    ana = (await bank.apply(**DETAILS)).body
    await bank.send_as(key["secret"], "GET", f"/v1/customers/{ana['id']}")
    await bank.send_as(key["secret"], "GET", "/v1/customers?tax_id=12345678909")
    await bank.send_as(key["secret"], "GET", "/v1/customers")
    reads = await bank.all("/v1/audit-log", client=key["client"])
    assert [(read["action"], read["subject"], read["api_key"]) for read in reads] == [
        ("get_customer", ana["id"], key["id"]),
        ("list_customers", ana["id"], key["id"]),
    ]
    account = await bank.account(funds=1)
    for _ in range(2):
        await bank.post(f"/v1/accounts/{account}/status", {"status": "blocked", "reason": "court"}, key="once")
    [act] = await bank.all("/v1/audit-log", subject=account)
    assert (act["action"], act["details"]) == ("change_account_status", {"status": "blocked"})
    assert (await bank.get(f"/v1/audit-log/{act['id']}")).body == act
    assert "audit" not in {event["type"] for event in await bank.all("/v1/events")}


async def test_personal_data_is_not_shown_if_the_read_cannot_be_audited(bank):
    ana = (await bank.apply()).body
    await bank.shard.writer.close()
    assert (await bank.get(f"/v1/customers/{ana['id']}")).problem == (503, "unavailable")
