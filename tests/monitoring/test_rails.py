"""Work that goes around the HTTP server or the runner."""

from tests.cards.network import be_patient, connected, issue, message, port_of
from tests.charges.support import Till
from tests.monitoring.scrapes import scrape, scrape_until


async def test_iso_8583_messages_count_as_the_card_rail_s_writes(working_bank):
    bank = working_bank
    await be_patient(bank)
    card = await issue(bank)
    before = await scrape(bank)
    async with connected(port_of(bank)) as line:
        good = message(card, 1_00)
        assert (await line.code(good), await line.code(good | {"4": "0000000001O0"})) == ("00", "30")
    after, cards = await scrape(bank), {"rail": "cards", "access": "write"}
    for outcome in ("ok", "invalid"):
        assert (
            after("requests_total", **cards, outcome=outcome) == before("requests_total", **cards, outcome=outcome) + 1
        )


async def test_a_charge_s_first_send_counts_as_an_attempt(working_bank):
    await Till(working_bank, await working_bank.account()).charge()
    await scrape_until(working_bank, lambda now: now("attempts_total", dependency="charge:stripe", outcome="succeeded"))
