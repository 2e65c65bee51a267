"""A shop that sells one course through a Lastro sandbox, and grants access to it once.

Two rules do the work. The order's id is the charge's `reference`, so any number of clicks make one charge. And the
grant's primary key is that same id, so any number of deliveries of `charge.succeeded` make one grant.

    LASTRO_URL=http://127.0.0.1:8000 LASTRO_API_KEY=... python examples/shop/shop.py [PORT]
"""

import asyncio
import base64
import hmac
import json
import os
import secrets
import sqlite3
import sys
import time
import uuid
from contextlib import closing
from typing import Any

import aiohttp
from aiohttp import web

PRICE = 8990
# A real shop gets tokens from each provider's own form in the browser. These are the sandbox's.
CARDS = {
    "aprovado": {"stripe": "pm_card_visa", "mercadopago": "APRO"},
    "sem saldo": {"stripe": "pm_card_visa_chargeDeclinedInsufficientFunds", "mercadopago": "FUND"},
    "pix": {"mercadopago": "pix"},
}
ORDER = "/pedidos/{order:[0-9a-f]{32}}"


def page(body: str) -> web.Response:
    return web.Response(text=f'<!doctype html><html lang="pt-BR"><title>Loja</title>{body}', content_type="text/html")


class Shop:
    def __init__(self, session: aiohttp.ClientSession, lastro_url: str, database: sqlite3.Connection) -> None:
        self.session = session
        self.lastro_url = lastro_url
        self.database = database
        self.account = self.webhook_secret = ""
        database.execute("create table if not exists grants (order_id text primary key, charge_id text not null)")

    async def post(self, path: str, body: object) -> Any:
        """Only a 2xx or a 422 settles an idempotency key. After an outage, the same key goes again."""
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        for _ in range(10):
            try:
                async with self.session.post(self.lastro_url + path, json=body, headers=headers) as response:
                    if response.ok:
                        return await response.json()
                    if response.status < 500:
                        raise web.HTTPBadGateway(text=await response.text())
            except (aiohttp.ClientError, TimeoutError):
                pass
            await asyncio.sleep(1)
        raise web.HTTPServiceUnavailable(text="Não conseguimos confirmar agora. Volte ao seu pedido em instantes.")

    async def new_order(self, request: web.Request) -> web.Response:
        raise web.HTTPSeeOther(f"/pedidos/{secrets.token_hex(16)}")

    async def show_order(self, request: web.Request) -> web.Response:
        if self.database.execute("select 1 from grants where order_id = ?", [request.match_info["order"]]).fetchone():
            return page("<h1>Acesso liberado</h1><p>Bom curso!</p>")
        buttons = "".join(f'<button name="card" value="{name}">Pagar: {name}</button> ' for name in CARDS)
        return page(f'<h1>Curso, R$ 89,90</h1><form method="post">{buttons}</form>')

    async def pay(self, request: web.Request) -> web.Response:
        tokens = CARDS.get(str((await request.post()).get("card")))
        if tokens is None:
            raise web.HTTPBadRequest(text="Escolha uma forma de pagamento.")
        purchase = {"reference": request.match_info["order"], "amount": PRICE, "destination": self.account}
        charge = await self.post("/v1/charges", purchase | {"payment_methods": tokens, "description": "Curso"})
        raise web.HTTPSeeOther(self.lastro_url + charge["status_page"])

    async def on_event(self, request: web.Request) -> web.Response:
        body, sent = await request.read(), request.headers.get("webhook-timestamp", "")
        signed = f"{request.headers.get('webhook-id')}.{sent}.".encode() + body
        key = base64.b64decode(self.webhook_secret.removeprefix("whsec_"))
        expected = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
        signatures = request.headers.get("webhook-signature", "").encode().split()
        if not any(hmac.compare_digest(expected, one) for one in signatures) or abs(time.time() - int(sent)) > 300:
            raise web.HTTPUnauthorized
        charge = json.loads(body)["data"]
        if (charge["status"], charge["destination"], charge["amount"]) == ("succeeded", self.account, PRICE):
            with self.database:
                grant = "insert or ignore into grants values (?, ?)"
                if self.database.execute(grant, [charge["reference"], charge["id"]]).rowcount:
                    print(f"Access granted for order {charge['reference']}", flush=True)
        return web.Response(status=204)


async def main(port: int) -> None:
    headers = {"Authorization": f"Bearer {os.environ['LASTRO_API_KEY']}"}
    async with aiohttp.ClientSession(headers=headers) as session:
        with closing(sqlite3.connect(os.environ.get("SHOP_DATABASE", ":memory:"))) as database:
            shop, application = Shop(session, os.environ["LASTRO_URL"].rstrip("/"), database), web.Application()
            application.add_routes(
                [
                    web.get("/", shop.new_order),
                    web.get(ORDER, shop.show_order),
                    web.post(ORDER, shop.pay),
                    web.post("/eventos", shop.on_event),
                ]
            )
            await (runner := web.AppRunner(application)).setup()
            await web.TCPSite(runner, "127.0.0.1", port).start()
            url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            shop.account = (await shop.post("/v1/accounts", {"name": "Loja Exemplo"}))["id"]
            webhook = await shop.post("/v1/webhooks", {"url": f"{url}/eventos", "event_types": ["charge.succeeded"]})
            shop.webhook_secret = webhook["secret"]
            print(f"The shop is at {url}", flush=True)
            await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 8100))
