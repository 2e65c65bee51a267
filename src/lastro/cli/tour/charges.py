import asyncio
import uuid

from lastro.cli.remote import Json
from lastro.cli.tour.guide import Guide
from lastro.values.errors import SetupError


def _tell(guide: Guide, charge: Json) -> None:
    attempts = ", then ".join(f"{attempt['provider']}: {attempt['outcome']}" for attempt in charge["attempts"])
    guide.say(f"The charge is {charge['status']} ({attempts}).")


async def _until_known(guide: Guide, charge: Json) -> Json:
    for _ in range(300):
        charge = await guide.get(f"/v1/charges/{charge['id']}")
        if charge["status"] != "confirming":
            return charge
        await asyncio.sleep(0.1)
    raise SetupError(f"{charge['id']} is still confirming. Is a sandbox fault on, or no worker running?")


async def narrate(guide: Guide) -> None:
    guide.chapter("A charge that times out", "The Mercado Pago simulator takes the money, and its answer is lost.")
    shop = await guide.post("/v1/accounts", {"name": "Loja Exemplo"})

    def purchase(**tokens: str) -> Json:
        return {
            "reference": f"pedido-{uuid.uuid4()}",
            "amount": 8990,
            "destination": shop["id"],
            "payment_methods": tokens,
        }

    order = purchase(mercadopago="APRO")
    await guide.set_fault("mercadopago", "lose_response")
    try:
        _tell(guide, charge := await guide.post("/v1/charges", order))
        guide.say("The payer tries again in another tab, with another card, and gets the same charge.")
        await guide.post("/v1/charges", order | {"payment_methods": {"stripe": "pm_card_visa"}}, expect=200)
    finally:
        await guide.clear_faults()
    guide.say("The simulator answers again, and Lastro finds out what happened.")
    _tell(guide, await _until_known(guide, charge))
    await guide.show_balance(shop)

    guide.chapter("Two declines", "A technical decline takes the next route. A stolen card takes none.")
    for token in ("pm_card_chargeDeclinedProcessingError", "pm_card_visa_chargeDeclinedStolenCard"):
        charge = await guide.post("/v1/charges", purchase(stripe=token, mercadopago="APRO"))
        _tell(guide, await _until_known(guide, charge))
