import hmac
import json
import time
import uuid

from aiohttp import web

from tests.support.api import NEW_KEY, eventually

GOOD = {"stripe": "pm_card_visa", "mercadopago": "APRO"}
SECRET = "whsec_of_the_test"
DAY = 86_400


def outcomes(charge):
    return [(attempt["provider"], attempt["outcome"]) for attempt in charge["attempts"]]


class Till:
    """One destination account, and what a shop and the sandbox can do about its charges."""

    def __init__(self, bank, account):
        self.bank = bank
        self.account = account

    async def provider(self, name, kind, **fields):
        body = {"name": name, "kind": kind, "api_key": "sk_test_own", "webhook_secret": SECRET, "priority": 1}
        return (await self.bank.post("/v1/providers", body | fields)).ok()

    async def ask(self, tokens=GOOD, *, key=NEW_KEY, **fields):
        body = {"reference": str(uuid.uuid4()), "amount": 100_00, "destination": self.account}
        return await self.bank.post("/v1/charges", body | {"payment_methods": tokens} | fields, key=key)

    async def charge(self, tokens=GOOD, *, becomes="succeeded", **fields):
        return await self.until((await self.ask(tokens, **fields)).ok(), becomes)

    async def unknown(self, tokens=GOOD, **fields):
        """A charge whose first visit has ended with no outcome."""
        charge = (await self.ask(tokens, **fields)).ok()
        await eventually(lambda: self._has_reason(charge))
        charge = await self.fresh(charge)
        assert (charge["status"], charge["attempts"][-1]["outcome"]) == ("confirming", "unknown")
        return charge

    async def _has_reason(self, charge):
        return (await self.fresh(charge))["attempts"][-1]["reason"]

    async def fresh(self, resource):
        return (await self.bank.get(f"/v1/{'charges' if 'attempts' in resource else 'refunds'}/{resource['id']}")).ok()

    async def until(self, resource, status=None, **fields):
        wanted = fields | ({"status": status} if status else {})

        async def reached():
            now = await self.fresh(resource)
            return now if wanted.items() <= now.items() else await self.hurry()

        return await eventually(reached)

    async def advance(self, seconds):
        return (await self.bank.post("/sandbox/clock", {"advance_seconds": seconds})).ok()

    async def hurry(self):
        """Skips the pauses between visits. Moving the clock during one would end its lease."""
        if not await self.bank.database.fetchval("select exists (select from flows where leased)"):
            await self.advance(2)

    async def look_again(self, charge, times=2):
        """Lets the runner make more visits."""
        before = len(await self.steps(charge, "answer"))

        async def looked():
            await self.hurry()
            return len(await self.steps(charge, "answer")) >= before + times

        await eventually(looked)
        return await self.fresh(charge)

    async def steps(self, charge, kind=None):
        timeline = (await self.bank.get(f"/v1/charges/{charge['id']}/timeline")).ok()["data"]
        return [step for step in timeline if kind in (None, step["type"])]

    async def fault(self, target, fault):
        (await self.bank.post("/sandbox/faults", {"target": target, "fault": fault})).ok()

    async def heal(self):
        await self.bank.delete("/sandbox/faults")

    async def truths(self, kind):
        return (await self.bank.get(f"/sandbox/providers/{kind}/payments")).ok()["data"]

    async def paid(self):
        """The amounts that the simulators really took."""
        return [one["amount"] for kind in GOOD for one in await self.truths(kind) if one["paid"]]

    async def happen(self, kind, charge, action):
        path = f"/sandbox/providers/{kind}/payments/{charge['attempts'][-1]['provider_id']}"
        (await self.bank.post(path, {"action": action})).ok()

    async def refund(self, charge, *, key=NEW_KEY, **body):
        return await self.bank.post(f"/v1/charges/{charge['id']}/refunds", body, key=key)

    async def balance(self):
        return await self.bank.balance(self.account)

    async def internal(self, role):
        [account] = await self.bank.all("/v1/accounts", reference=f"lastro:{role}:BRL")
        return await self.bank.posted(account["id"])

    async def events(self, resource):
        return [event["type"] for event in await self.bank.all("/v1/events", resource=resource["id"])]

    async def case(self, subject, kind):
        async def opened():
            return [case for case in await self.bank.open_cases(subject) if case["kind"] == kind]

        [case] = await eventually(opened)
        return case

    async def resolve_on_evidence(self, case, action):
        (await self.bank.post(f"/v1/cases/{case['id']}/notes", {"text": "The provider's statement says so."})).ok()
        return (await self.bank.resolve(case, action)).ok()

    async def stripe_event(self, provider, attempt, status, *, secret=SECRET, age=0, **fields):
        intent = {"id": attempt["provider_id"], "status": status, "amount": 100_00, "currency": "brl"}
        intent |= {"metadata": {"lastro_attempt": attempt["id"]}} | fields
        body = json.dumps({"id": "evt_1", "type": f"payment_intent.{status}", "data": {"object": intent}}).encode()
        sent = int(time.time()) - age
        signature = hmac.digest(secret.encode(), b"%d.%s" % (sent, body), "sha256").hex()
        headers = {"Authorization": None, "Stripe-Signature": f"t={sent},v1={'0' * 64},v1={signature}"}
        return await self.bank.send("POST", f"/v1/providers/{provider}/webhook", data=body, headers=headers)


def moves_money(request):
    return request.method == "POST" and request.path.endswith(("/confirm", "/v1/payments", "/refunds"))


def cut(request):
    request.transport.abort()
    return web.Response()


async def lose_answer(request, forward):
    response = await forward()
    return cut(request) if moves_money(request) else response


async def lose_request(request, forward):
    return cut(request) if moves_money(request) else await forward()


def answering(response):
    async def behave(request, forward):
        return response() if moves_money(request) else await forward()

    return behave


async def pass_on(request, forward):
    return await forward()


class Proxy:
    def __init__(self, session, upstream):
        self.behave = pass_on
        self.sends = []
        """The key and the bytes of each request that moves money."""
        self.application = web.Application()

        async def handle(request):
            body = await request.read()
            if moves_money(request):
                key = request.headers.get("Idempotency-Key") or request.headers["X-Idempotency-Key"]
                self.sends.append((request.path, key, body))

            async def forward():
                headers = {name: value for name, value in request.headers.items() if name != "Host"}
                async with session.request(request.method, upstream + request.path_qs, data=body, headers=headers) as r:
                    kept = {name: r.headers[name] for name in ("Idempotent-Replayed",) if name in r.headers}
                    return web.Response(status=r.status, body=await r.read(), headers=kept)

            return await self.behave(request, forward)

        self.application.router.add_route("*", "/{path:.*}", handle)
