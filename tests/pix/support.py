"""A bank's Pix, as its users and the sandbox's other bank see it."""

from tests.support.api import NEW_KEY, eventually, new_cpf

ELSEWHERE = {"ispb": "27182818", "branch": "0001", "number": "123456-7", "type": "CACC", "tax_id": "123.456.789-09"}
DAY = 24 * 3600


class PixUser:
    def __init__(self, bank):
        self.bank = bank

    async def customer(self, name="Ana Souza", *, funds=0, tax_id=None):
        tax_id = tax_id or new_cpf()
        customer = await self.bank.customer(name, tax_id=tax_id)
        if funds:
            (await self.bank.transfer(await self.bank.cash(), customer["account_id"], funds)).ok()
        details = {"branch": customer["branch"], "number": customer["number"], "type": "TRAN", "tax_id": tax_id}
        return customer | {"details": details, "tax_id": tax_id}

    async def balance(self, customer):
        return await self.bank.balance(customer["account_id"])

    async def register(self, customer, key_type="evp", key=None):
        body = {"account_id": customer["account_id"], "type": key_type} | ({"key": key} if key else {})
        return await self.bank.post("/v1/pix/keys", body)

    async def key(self, customer, key_type="evp", key=None):
        return (await self.register(customer, key_type, key)).ok()["key"]

    async def simulate(self, what, **body):
        return (await self.bank.post(f"/sandbox/spi/{what}", body)).ok()

    async def send(self, customer, amount=None, *, idempotency_key=NEW_KEY, **fields):
        payee = {} if fields.keys() & {"key", "br_code"} else {"account": ELSEWHERE}
        body = {"source": customer["account_id"]} | ({"amount": amount} if amount else {}) | payee | fields
        return await self.bank.post("/v1/pix/payments", body, key=idempotency_key)

    async def reaches(self, path, *statuses):
        async def reached():
            found = await self.bank.get(path)
            return found.status == 200 and found["status"] in statuses and found.body

        return await eventually(reached)

    async def ended(self, sent):
        kind = "returns" if sent["kind"] == "return" else "payments"
        return await self.reaches(f"/v1/pix/{kind}/{sent['id']}", "settled", "rejected")

    async def pay(self, customer, amount=None, **fields):
        return await self.ended((await self.send(customer, amount, **fields)).ok())

    async def receive(self, **fields):
        sent = await self.simulate("incoming", **fields)
        return await self.reaches(f"/v1/pix/received/{sent['end_to_end_id']}", "received", "rejected")

    async def give_back(self, received, amount, **fields):
        return await self.bank.post(
            f"/v1/pix/received/{received['end_to_end_id']}/returns", {"amount": amount} | fields
        )

    async def fault(self, fault, target="spi"):
        (await self.bank.post("/sandbox/faults", {"target": target, "fault": fault})).ok()

    async def mend(self):
        (await self.bank.delete("/sandbox/faults")).ok()

    async def advance(self, seconds):
        return (await self.bank.post("/sandbox/clock", {"advance_seconds": seconds})).ok()["now"]

    async def settlements(self):
        return await self.bank.all("/sandbox/spi/settlements")

    async def case(self, subject):
        [case] = await eventually(lambda: self.bank.open_cases(subject))
        return case

    async def resolve(self, case, action):
        """After checking that the right to work on cases is not enough."""
        clerk = await self.bank.new_api_key("cases:read", "cases:write")
        path, body = f"/v1/cases/{case['id']}/resolution", {"action": action, "note": "Looked into."}
        refused = await self.bank.send_as(clerk["secret"], "POST", path, json=body)
        assert refused.status == 403
        assert "moves money" in refused["detail"]
        (await self.bank.resolve(case, action)).ok()

    async def reconcile(self):
        async def run():  # the SPI's circuit may still be closing
            answer = await self.bank.post("/v1/pix/reconciliations", {})
            return answer.status != 503 and answer.ok()

        return await eventually(run)

    async def rules(self, **rule_set):
        (await self.bank.post("/v1/risk/rules", {"definition": {"rules": [], "deadline_ms": 5000} | rule_set})).ok()
