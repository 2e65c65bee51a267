import uuid

from rich.table import Column, Table

from lastro.cli.tour.guide import Guide
from lastro.values.errors import SetupError
from lastro.values.money import format_reais


async def narrate(guide: Guide) -> None:
    guide.chapter("Accounts", "Two made-up wallets, and a system account that stands for the world outside.")
    cash = await guide.post("/v1/accounts", {"name": "Cash", "kind": "system"})
    ana = await guide.post("/v1/accounts", {"name": "Ana"})
    bakery = await guide.post("/v1/accounts", {"name": "Bakery"})
    names = {account["id"]: account["name"] for account in (cash, ana, bakery)}
    to_bakery = {"source": ana["id"], "destination": bakery["id"]}

    guide.chapter("A deposit", "Money is never created: Cash goes down by what Ana gains.")
    deposit = {"source": cash["id"], "destination": ana["id"], "amount": 1000_00, "description": "Deposit"}
    await guide.post("/v1/transfers", deposit)
    await guide.show_balance(cash)
    await guide.show_balance(ana)

    guide.chapter(
        "A transfer, sent twice", "Ana pays R$ 25,00. Her app misses the answer, and retries with the same key."
    )
    key, bread = str(uuid.uuid4()), to_bakery | {"amount": 25_00, "description": "Bread"}
    first, second = await guide.post("/v1/transfers", bread, key=key), await guide.post("/v1/transfers", bread, key=key)
    if first["id"] != second["id"]:
        raise SetupError("The retry made a second transaction.")
    guide.say("The same transaction both times: she paid once.")
    await guide.show_balance(ana)

    guide.chapter("A hold", "R$ 900,00 is reserved for a party order, so she cannot spend R$ 100,00 more.")
    hold = await guide.post("/v1/holds", to_bakery | {"amount": 900_00, "description": "Party order"})
    await guide.show_balance(ana)
    await guide.post("/v1/transfers", to_bakery | {"amount": 100_00}, expect=422)
    guide.say("The order comes to R$ 640,00. Capturing that frees the rest.")
    await guide.post(f"/v1/holds/{hold['id']}/capture", {"amount": 640_00})
    await guide.show_balance(ana)

    guide.chapter("The statement", "Every entry carries the balance that it left.")
    table = Table("Description", "With", Column("Amount", justify="right"), Column("Balance", justify="right"))
    for line in (await guide.get(f"/v1/accounts/{ana['id']}/entries"))["data"]:
        amounts = format_reais(line["amount"]), format_reais(line["balance_after"])
        table.add_row(line["description"], names[line["counterparty"]], *amounts)
    guide.console.print(table)
