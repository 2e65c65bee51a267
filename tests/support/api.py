"""A client that speaks as a user of the API would."""

import asyncio
import itertools
import time
import uuid
from typing import Any, NamedTuple

import aiohttp
import msgspec

from lastro.values.tax_ids import with_check_digits

NEW_KEY = object()
_cpf_bases = itertools.count(314_159_265, 1009)


class Answer(NamedTuple):
    status: int
    body: Any
    headers: Any

    def __getitem__(self, name):
        return self.body[name]

    @property
    def problem(self):
        return self.status, self.body.get("code")

    @property
    def replayed(self):
        return self.headers.get("Idempotent-Replayed") == "true"

    def ok(self):
        assert 200 <= self.status < 300, self.body
        return self.body


class Api:
    def __init__(self, url, api_key):
        self.url = url
        self.api_key = api_key
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._cash = {}

    async def send(self, method, path, *, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.api_key}"} | (headers or {})
        headers = {name: value for name, value in headers.items() if value is not None}
        async with self.session.request(method, self.url + path, headers=headers, **options) as response:
            raw = await response.read()
        body = msgspec.json.decode(raw) if "json" in response.content_type else raw
        return Answer(response.status, body, response.headers)

    async def get(self, path, **query):
        return await self.send("GET", path, params={name.rstrip("_"): value for name, value in query.items()} or None)

    async def post(self, path, body=None, *, key=NEW_KEY, **options):
        headers = {"Idempotency-Key": str(uuid.uuid4()) if key is NEW_KEY else key}
        return await self.send("POST", path, json=body, headers=headers, **options)

    async def patch(self, path, body):
        return await self.send("PATCH", path, json=body)

    async def delete(self, path):
        return await self.send("DELETE", path)

    async def send_as(self, secret, method, path, **options):
        headers = {"Authorization": f"Bearer {secret}"} | options.pop("headers", {})
        return await self.send(method, path, headers=headers, **options)

    async def new_api_key(self, *scopes, **fields):
        return (await self.post("/v1/api-keys", {"name": "a client", "scopes": list(scopes)} | fields)).ok()

    async def apply(self, name="Ana Souza", **fields):
        return await self.post("/v1/customers", {"name": name, "tax_id": new_cpf()} | fields)

    async def customer(self, name="Ana Souza", *, becomes="active", **fields):
        customer = (await self.apply(name, **fields)).ok()
        await self.wait_until(customer, becomes)
        return customer

    async def statuses(self, customer):
        """The customer's, and the account's."""
        paths = f"/v1/customers/{customer['id']}", f"/v1/accounts/{customer['account_id']}"
        return tuple([(await self.get(path))["status"] for path in paths])

    async def checks(self, customer):
        checks = await self.all("/v1/kyc-checks", customer=customer["id"])
        return {check["kind"]: check for check in checks if check["status"] != "superseded"}

    async def wait_until(self, customer, status, *, settled=True):
        async def reached():
            pending = await self.all("/v1/kyc-checks", customer=customer["id"], status="pending")
            return not (settled and pending) and (await self.statuses(customer))[0] == status

        await eventually(reached)

    async def open_cases(self, subject):
        return await self.all("/v1/cases", subject=subject["id"], status="open")

    async def resolve(self, case, action, **fields):
        return await self.post(
            f"/v1/cases/{case['id']}/resolution", {"action": action, "note": "Looked into."} | fields
        )

    async def all(self, path, **query):
        """Every item of a list, through all its pages."""
        items = []
        while True:
            page = (await self.get(path, **query)).ok()
            items += page["data"]
            if not page["next_cursor"] or not page["data"]:
                return items
            query["cursor"] = page["next_cursor"]

    async def cash(self, currency="BRL"):
        if currency not in self._cash:
            self._cash[currency] = await self.account(name="Cash", kind="system", currency=currency)
        return self._cash[currency]

    async def account(self, *, funds=0, **fields):
        account = (await self.post("/v1/accounts", {"name": "Wallet"} | fields)).ok()
        if funds:
            (await self.transfer(await self.cash(account["currency"]), account["id"], funds)).ok()
        return account["id"]

    async def transfer(self, source, destination, amount, *, key=NEW_KEY, **fields):
        return await self.post("/v1/transfers", movement(source, destination, amount, **fields), key=key)

    async def hold(self, source, destination, amount, *, key=NEW_KEY, **fields):
        return await self.post("/v1/holds", movement(source, destination, amount, **fields), key=key)

    async def transaction(self, *entries, **fields):
        entries = [{"account": account, "amount": amount} for account, amount in entries]
        return await self.post("/v1/transactions", {"entries": entries} | fields)

    async def batch(self, items, **fields):
        return await self.post("/v1/transfers/batch", {"items": items} | fields, key=None)

    async def set_status(self, account, status):
        return await self.post(f"/v1/accounts/{account}/status", {"status": status, "reason": "a test"})

    async def balance(self, account, **query):
        """Posted and held."""
        balance = (await self.get(f"/v1/accounts/{account}/balance", **query)).ok()
        assert balance["available"] == balance["posted"] - balance["held"]
        return balance["posted"], balance["held"]

    async def posted(self, account):
        return (await self.balance(account))[0]


def new_cpf():
    return with_check_digits(f"{next(_cpf_bases):09}")


def movement(source, destination, amount, **fields):
    return {"source": source, "destination": destination, "amount": amount} | fields


def item(key, source, destination, amount, **fields):
    return movement(source, destination, amount, idempotency_key=key, **fields)


async def eventually(check, seconds=30):
    """Waits until an async check returns something true, and returns that."""
    give_up_at = time.monotonic() + seconds
    while not (result := await check()):
        assert time.monotonic() < give_up_at, "it never happened"
        await asyncio.sleep(0.03)
    return result
