import asyncio
import secrets

from lastro.cli.remote import Json
from lastro.cli.tour.guide import Guide
from lastro.values.errors import SetupError
from lastro.values.money import format_reais


async def narrate(guide: Guide) -> None:
    guide.chapter("Pix", "Signed ISO 20022 messages go to the SPI simulator over mutual TLS, and come back.")
    customer = await guide.funded_customer("Helena Exemplo", amount=300_00)
    account = {"id": customer["account_id"], "name": "Helena"}
    key = await guide.post("/v1/pix/keys", {"account_id": account["id"], "type": "evp"})
    code = {"key": key["key"], "name": "Helena Exemplo", "city": "São Paulo", "amount": 45_00}
    br_code = (await guide.post("/v1/pix/codes", code))["br_code"]
    guide.say(f"Her BR Code: {br_code}")
    incoming = await guide.post("/sandbox/spi/incoming", {"br_code": br_code, "deliveries": 3})
    guide.say("Someone at another bank pays it, and the simulator delivers each message three times.")
    await guide.wait_for_status(await _offered(guide, incoming["end_to_end_id"]), "received")
    await guide.show_balance(account)

    guide.chapter("A Pix with no answer", "The SPI settles it, and every answer is lost. The money must stay held.")
    payee = f"loja-{secrets.token_hex(4)}@example.com"
    await guide.post("/sandbox/spi/keys", {"type": "email", "key": payee, "name": "Loja Exemplo"})
    await guide.set_fault("spi", "lose_response")
    try:
        pix = await guide.post(
            "/v1/pix/payments", {"source": account["id"], "key": payee, "amount": 120_00}, expect=202
        )
        await guide.wait_for_status(pix, "confirming")
        await guide.show_balance(account)
    finally:
        await guide.clear_faults()
    guide.say("The link is back. Lastro resends under the same EndToEndId, and the SPI repeats its answer.")
    await guide.wait_for_status(pix, "settled")
    await guide.show_balance(account)
    run = await guide.post("/v1/pix/reconciliations", {})
    guide.say(f"Against the SPI's statement: {run['matched']} matched, and a gap of {format_reais(run['gap'])}.")


async def _offered(guide: Guide, end_to_end_id: str) -> Json:
    for _ in range(300):
        if found := (await guide.get(f"/v1/pix/received?end_to_end_id={end_to_end_id}"))["data"]:
            return dict(found[0])
        await asyncio.sleep(0.1)
    raise SetupError("The Pix did not arrive. Is a sandbox fault on, or no worker running?")
