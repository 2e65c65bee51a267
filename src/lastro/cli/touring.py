"""`lastro demo`: a narrated run against a sandbox. It checks each answer that it narrates."""

import uuid
from pathlib import Path
from typing import Any

import aiohttp
import uvloop
from rich.console import Console
from rich.table import Column, Table

from lastro.storage.folder import DataFolder
from lastro.values.errors import SetupError
from lastro.values.money import format_reais

Json = dict[str, Any]


def run(data: Path, *, url: str | None, api_key: str | None) -> int:
    folder = DataFolder(data)
    try:
        url = (url or folder.server_url.read_text()).strip().rstrip("/")
        api_key = (api_key or folder.admin_key.read_text()).strip()
    except OSError as error:
        raise SetupError(
            f"Found no sandbox in {folder.path}. Run scripts/start, or set LASTRO_URL and LASTRO_API_KEY."
        ) from error
    if not api_key.startswith("lastro_sandbox_"):
        raise SetupError(
            "The demo posts made-up money, so it needs a sandbox's API key, which starts with lastro_sandbox_."
        )
    try:
        uvloop.run(_tour(url if "://" in url else f"http://{url}", api_key))
    except (aiohttp.ClientError, TimeoutError) as error:
        raise SetupError(f"No Lastro sandbox answered at {url}. Is scripts/start running? ({error})") from error
    return 0


class Guide:
    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self._session = session
        self._url = url
        self.console = Console(highlight=False, markup=False)

    def chapter(self, title: str, story: str) -> None:
        self.console.print(f"\n{title}", style="bold")
        self.console.print(story)

    def say(self, line: str) -> None:
        self.console.print(f"  {line}")

    async def get(self, path: str) -> Json:
        return await self._send("GET", path, None, {}, expect=200)

    async def post(self, path: str, body: Json, *, key: str | None = None, expect: int = 201) -> Json:
        answer = await self._send("POST", path, body, {"Idempotency-Key": key or str(uuid.uuid4())}, expect=expect)
        self.console.print(
            f"  POST {path} -> {expect} {answer.get('id') or answer['code']}", style="dim", soft_wrap=True
        )
        return answer

    async def show_balance(self, account: Json) -> None:
        balance = await self.get(f"/v1/accounts/{account['id']}/balance")
        amounts = ", ".join(f"{name} {format_reais(balance[name])}" for name in ("posted", "held", "available"))
        self.say(f"{account['name']}: {amounts}")

    async def _send(self, method: str, path: str, body: Json | None, headers: dict[str, str], *, expect: int) -> Json:
        async with self._session.request(method, self._url + path, json=body, headers=headers) as response:
            answer: Json = await response.json()
        if response.status != expect:
            raise SetupError(
                f"{method} {path} answered {response.status}, not {expect}: {answer.get('detail', answer)}"
            )
        return answer


async def _tour(url: str, api_key: str) -> None:
    headers = {"Authorization": f"Bearer {api_key}"}
    async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(total=30)) as session:
        await _ledger_chapter(Guide(session, url))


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
