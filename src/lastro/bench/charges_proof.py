"""The proof that nobody pays twice: seeded purchases through a real server that is killed along the way."""

import asyncio
import os
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import cyclopts
import uvloop

from lastro.bench.charges_chaos import (
    PROVIDERS,
    TIMEOUT_SECONDS,
    Chaos,
    Purchase,
    chaos,
    is_rerouted_decline,
    payments,
    purchases_of,
)
from lastro.bench.charges_plain import pay_plainly
from lastro.bench.stage import until
from lastro.sandbox.providers.simulator import WEBHOOK_SECRET
from lastro.storage.folder import DataFolder
from lastro.values.errors import SetupError
from lastro.web.listeners import Listener

MUST_BE_ZERO = (
    "paid twice",
    "paid and not credited once",
    "credited and not paid",
    "definitive declines rerouted",
    "centavos between the shop's balance and the providers' records",
    "exit status of lastro verify",
)
_PAYERS_AT_ONCE = 100
_PATIENCE_SECONDS = 180
_LASTRO = (sys.executable, "-m", "lastro")
_ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith("LASTRO_") or name == "LASTRO_POSTGRES_BIN"
}


class _Server:
    def __init__(self, folder: DataFolder, session: aiohttp.ClientSession) -> None:
        self.port = Listener().on_free_port().port
        self.url = f"http://127.0.0.1:{self.port}"
        self._folder = folder
        self._session = session

    async def start(self) -> None:
        command = [*_LASTRO, "serve", "--sandbox", "--port", str(self.port), "--data", str(self._folder.path)]
        self._process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE, env=_ENVIRONMENT)
        if not (self._process.stdout and await self._process.stdout.readline()):
            raise SetupError("The scratch server did not start.")
        self._api_key = self._folder.admin_key.read_text().strip()

    async def crash(self) -> None:
        self._process.kill()
        await self._process.wait()
        await self.start()
        await self.ask("POST", "/sandbox/clock", {"advance_seconds": 20})  # rather than sit out the dead leases

    async def stop(self) -> None:
        with suppress(ProcessLookupError):
            self._process.terminate()
        await self._process.wait()

    async def ask(self, method: str, path: str, body: object = None) -> Any:
        """As the API asks of a client: the same key again, until a 2xx or a 422."""
        headers = {"Authorization": f"Bearer {self._api_key}", "Idempotency-Key": str(uuid.uuid4())}
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < give_up_at:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self._session.request(method, self.url + path, json=body, headers=headers) as response:
                    if response.ok:
                        return await response.json()
                    if response.status != 503:
                        raise SetupError(f"{method} {path} answered {response.status}: {await response.text()}")
            await asyncio.sleep(0.5)
        raise SetupError(f"{method} {path} got no answer.")

    async def every(self, path: str) -> list[Any]:
        items: list[Any] = []
        page = await self.ask("GET", f"{path}limit=1000")
        while page["data"]:
            items += page["data"]
            if not page["next_cursor"]:
                break
            page = await self.ask("GET", f"{path}limit=1000&cursor={page['next_cursor']}")
        return items


async def _each(purchases: Sequence[Purchase], pay: Callable[[Purchase], Awaitable[None]]) -> None:
    waiting = iter(purchases)

    async def payer() -> None:
        for purchase in waiting:
            await pay(purchase)

    async with asyncio.TaskGroup() as payers:
        for _ in range(min(_PAYERS_AT_ONCE, len(purchases) // 4 + 1)):
            payers.create_task(payer())


async def _shop(server: _Server, running: Chaos, purchases: Sequence[Purchase], crashes: int) -> str:
    for priority, (name, kind) in enumerate(PROVIDERS.items()):
        provider = {"name": name, "kind": kind, "priority": priority, "base_url": running.urls[name]}
        secrets = {"api_key": "sk_test_proof", "webhook_secret": WEBHOOK_SECRET}
        await server.ask("POST", "/v1/providers", provider | secrets | {"timeout_seconds": TIMEOUT_SECONDS})
    shop: str = (await server.ask("POST", "/v1/accounts", {"name": "Shop"}))["id"]
    crash_before = {purchases[len(purchases) * (crash + 1) // (crashes + 1)].reference for crash in range(crashes)}
    one_crash_at_a_time = asyncio.Lock()

    async def pay(purchase: Purchase) -> None:
        if purchase.reference in crash_before:
            async with one_crash_at_a_time:
                await server.crash()
        body = {"reference": purchase.reference, "amount": purchase.amount, "payment_methods": purchase.tokens}
        click = partial(server.ask, "POST", "/v1/charges", body | {"destination": shop})
        await asyncio.gather(*(click() for _ in range(min(2, purchase.clicks))))
        if purchase.clicks > 2:  # once more, whatever the page said
            await click()

    async def all_known() -> bool:
        return not (await server.ask("GET", "/v1/charges?status=confirming&limit=1"))["data"]

    await _each(purchases, pay)
    await until(all_known, what="every outcome to be known")
    await asyncio.sleep(1)  # a request that a simulator is still sitting on may yet run
    return shop


async def _judge(server: _Server, running: Chaos, shop: str) -> dict[str, int]:
    charges = {charge["reference"]: charge for charge in await server.every("/v1/charges?")}
    credits = Counter(entry["transaction_id"] for entry in await server.every(f"/v1/accounts/{shop}/entries?"))
    events = Counter(one["data"]["id"] for one in await server.every("/v1/events?type=charge.succeeded&"))
    credited = {name for name, one in charges.items() if credits[one["transaction_id"]] == events[one["id"]] == 1}
    truths = running.truths()
    paid = {reference for reference, its in truths.items() if payments(its)}
    collected = sum(truth.amount for its in truths.values() for truth in its if truth.paid)
    balance = (await server.ask("GET", f"/v1/accounts/{shop}/balance"))["posted"]
    return {
        "requests to providers": running.faults.total(),
        "of them with a fault": running.faults.total() - running.faults[None],
        "paid": len(paid),
        "failed": sum(charge["status"] == "failed" for charge in charges.values()),
        "with more than one attempt": sum(len(charge["attempts"]) > 1 for charge in charges.values()),
        "paid twice": sum(payments(its) > 1 for its in truths.values()),
        "paid and not credited once": len(paid - credited),
        "credited and not paid": len({name for name, one in charges.items() if one["status"] == "succeeded"} - paid),
        "definitive declines rerouted": sum(map(is_rerouted_decline, truths.values())),
        "centavos between the shop's balance and the providers' records": abs(balance - collected),
    }


async def prove(scratch: Path, *, count: int, crashes: int, seed: int) -> dict[str, int]:
    purchases, folder = purchases_of(count, seed), DataFolder(scratch / "lastro")
    figures = {"purchases": count, "clicks": sum(one.clicks for one in purchases), "crashes": crashes}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        server = _Server(folder, session)
        async with chaos(
            scratch / "providers", seed, lambda name: f"{server.url}/v1/providers/{name}/webhook"
        ) as running:
            await server.start()
            try:
                figures |= await _judge(server, running, await _shop(server, running, purchases, crashes))
                verify = await asyncio.create_subprocess_exec(
                    *_LASTRO, "verify", "--data", folder.path, stdout=sys.stderr, env=_ENVIRONMENT
                )
                figures["exit status of lastro verify"] = await verify.wait()
            finally:
                await server.stop()
        for label, keeps_key in (("a new key for each try", False), ("one key for each provider", True)):
            async with chaos(scratch / label, seed, lambda _: None) as running:
                await _each(purchases, partial(pay_plainly, session, running, keeps_key=keeps_key))
                await asyncio.sleep(1)
                truths = running.truths().values()
            figures[f"plain client, {label}: paid twice"] = sum(payments(its) > 1 for its in truths)
            figures[f"plain client, {label}: definitive declines rerouted"] = sum(map(is_rerouted_decline, truths))
    return figures


def main(*, purchases: int = 10_000, crashes: int = 10, seed: int = 1) -> None:
    """Run seeded purchases under random faults, and judge them by the simulators' records. Exit 1 on any harm."""
    with tempfile.TemporaryDirectory(prefix="lastro-proof-") as scratch:
        Path(scratch).chmod(0o711)  # under root, PostgreSQL runs as another user
        figures = uvloop.run(prove(Path(scratch), count=purchases, crashes=crashes, seed=seed))
    for name, figure in figures.items():
        print(f"{figure:>8}  {name}")
    sys.exit(1 if any(figures[name] for name in MUST_BE_ZERO) else 0)


if __name__ == "__main__":
    cyclopts.run(main)
