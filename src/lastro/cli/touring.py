"""`lastro demo`: a narrated run against a sandbox. It checks each answer that it narrates."""

import asyncio
import secrets
import uuid

import uvloop
from rich.console import Console
from rich.table import Column, Table

from lastro.cli.options import ClientOptions
from lastro.cli.remote import Json, Remote, reach_server
from lastro.values.errors import SetupError
from lastro.values.money import format_reais
from lastro.values.tax_ids import with_check_digits


def run(options: ClientOptions) -> int:
    uvloop.run(_tour(options))
    return 0


class Guide:
    def __init__(self, server: Remote) -> None:
        self._server = server
        self.console = Console(highlight=False, markup=False)

    def chapter(self, title: str, story: str) -> None:
        self.console.print(f"\n{title}", style="bold")
        self.console.print(story)

    def say(self, line: str) -> None:
        self.console.print(f"  {line}")

    async def get(self, path: str) -> Json:
        return await self._send("GET", path, None, None, expect=200)

    async def post(self, path: str, body: Json, *, key: str | None = None, expect: int = 201) -> Json:
        answer = await self._send("POST", path, body, key or str(uuid.uuid4()), expect=expect)
        self.console.print(
            f"  POST {path} -> {expect} {answer.get('id') or answer['code']}", style="dim", soft_wrap=True
        )
        return answer

    async def show_balance(self, account: Json) -> None:
        balance = await self.get(f"/v1/accounts/{account['id']}/balance")
        amounts = ", ".join(f"{name} {format_reais(balance[name])}" for name in ("posted", "held", "available"))
        self.say(f"{account['name']}: {amounts}")

    async def _send(self, method: str, path: str, body: Json | None, key: str | None, *, expect: int) -> Json:
        status, answer = await self._server.send(method, path, body, key=key)
        if status != expect:
            raise SetupError(f"{method} {path} answered {status}, not {expect}: {answer.get('detail', answer)}")
        return answer

    async def wait_for_status(self, customer: Json, status: str) -> None:
        for _ in range(300):
            events = await self.get(f"/v1/events?resource={customer['id']}")
            if events["data"][-1]["data"]["status"] == status:
                self.say(f"{customer['id']} is now {status}.")
                return
            await asyncio.sleep(0.1)
        raise SetupError(f"{customer['id']} did not become {status}. Is a sandbox fault on, or no worker running?")


async def _tour(options: ClientOptions) -> None:
    async with reach_server(options) as server:
        if not server.is_sandbox:
            raise SetupError("The demo posts made-up money, so it needs a sandbox's API key (lastro_sandbox_...).")
        await _ledger_chapter(Guide(server))
        await _customers_chapter(Guide(server))


async def _customers_chapter(guide: Guide) -> None:
    async def apply(name: str) -> Json:
        tax_id = with_check_digits(f"{secrets.randbelow(10**9):09}")
        return await guide.post("/v1/customers", {"name": name, "tax_id": tax_id})

    guide.chapter("A customer", "The account exists at once, while the bureau simulator answers four checks.")
    customer = await apply("Marina Exemplo")
    guide.say(f"Branch {customer['branch']}, account {customer['number']}: {customer['status']}.")
    await guide.wait_for_status(customer, "active")

    guide.chapter("A review", "The word PEP in a name fails that check in the simulator, so a person must decide.")
    flagged = await apply("Paulo Exemplo PEP")
    await guide.wait_for_status(flagged, "under_review")
    activation = {"status": "active", "reason": "A short cut"}
    await guide.post(f"/v1/accounts/{flagged['account_id']}/status", activation, expect=422)
    guide.say("No route activates the account around KYC. Resolving the case does.")
    [case] = (await guide.get(f"/v1/cases?subject={flagged['id']}"))["data"]
    await guide.post(
        f"/v1/cases/{case['id']}/resolution", {"action": "approve", "note": "Income is sound."}, expect=200
    )
    await guide.wait_for_status(flagged, "active")


async def _ledger_chapter(guide: Guide) -> None:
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
