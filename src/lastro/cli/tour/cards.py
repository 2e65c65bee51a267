import tempfile
from pathlib import Path

from lastro.cli.tour.guide import Guide
from lastro.cli.verbs.cards_clearing import load
from lastro.cli.verbs.cards_files import read_clearing_file
from lastro.values.money import format_reais

_PURCHASES = "/sandbox/card-network/purchases"


async def narrate(guide: Guide) -> None:
    guide.chapter("A card", "The network simulator asks in ISO 8583, and sends each request twice. One hold is made.")
    customer = await guide.funded_customer("Carla Exemplo", amount=300_00)
    account = {"id": customer["account_id"], "name": "Carla"}
    card = await guide.post("/v1/cards", {"account_id": account["id"]})
    pan = (await guide.post(f"/v1/cards/{card['id']}/reveal", {}, expect=200))["pan"]

    async def buy(merchant: str, amount: int) -> str:
        purchase = await guide.post(_PURCHASES, {"pan": pan, "amount": amount, "merchant": merchant, "deliveries": 2})
        guide.say(f"{format_reais(amount)} at {merchant}, card {card['last4']}: code {purchase['response_code']}.")
        return f"{_PURCHASES}/{purchase['id']}"

    dinner, fuel = await buy("Restaurante Exemplo", 80_00), await buy("Posto Exemplo", 150_00)
    await guide.show_balance(account)
    await buy("Loja Exemplo", 100_00)
    guide.say("That is more than is available. The pump now reverses all but the R$ 60,00 that it sold.")
    await guide.post(f"{fuel}/reversals", {"remaining": 60_00})
    await guide.show_balance(account)

    guide.chapter("Clearing", "The day's file has the dinner with a tip. It is loaded twice, and posts once.")
    await guide.post(f"{dinner}/records", {"amount": 88_00})
    await guide.post(f"{fuel}/records", {"amount": 60_00})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clearing.csv")
        path.write_text((await guide.post("/sandbox/card-network/clearing-files", {}))["csv"], encoding="utf-8")
        file = read_clearing_file(path, encoding="utf-8")
    for _ in range(2):
        loaded = await load(lambda route, body, status: guide.post(route, body, expect=status), file)
        guide.say(f"{loaded.new} new records. The gap in the settlement account is {format_reais(loaded.file['gap'])}.")
    await guide.show_balance(account)
