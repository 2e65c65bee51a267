"""The life cycle on a real server at its defaults, with only the fields that a client must send."""

import asyncio
import signal

from lastro.web.listeners import Listener
from tests.cards.network import be_patient, connected, follow_up, issue, message, repeat, reversal
from tests.support.processes import lastro


async def test_the_life_cycle_with_the_fewest_fields(servers, tmp_path):
    port = Listener().on_free_port().port
    server = await servers.start("--iso-port", str(port))
    await be_patient(server)
    card = await issue(server, funds=100_00)

    async def step(fields, code, held):
        reply = await line.send(fields)
        assert (reply["39"], await server.balance(card.account)) == (code, (100_00, held))
        return reply

    async with connected(port) as line:
        first = await step(meal := message(card, 30_00), "00", 30_00)
        assert await step(repeat(meal), "00", 30_00) == first
        await step(meal | {"4": f"{31_00:012}"}, "94", 30_00)
        await step(reversal(meal, 20_00, "0400"), "00", 20_00)
        await step(reversal(meal, 25_00), "00", 20_00)
        await step(follow_up(meal, "0100", 5_00), "00", 25_00)
        await step(follow_up(meal, "0100", 76_00), "51", 25_00)
        await step(declined := message(card, 76_00), "51", 25_00)
        await step(reversal(declined), "00", 25_00)
        await step(partial := message(card, 80_00, de48="610510000"), "10", 100_00)
        await step(follow_up(partial, "0120", de39="91"), "00", 25_00)
        late, smaller = message(card, 10_00), message(card, 10_00)
        await step(reversal(late), "00", 25_00)
        await step(reversal(smaller, 4_00), "00", 25_00)
        await step(stood_in := message(card, 200_00, "0120"), "00", 225_00)
    await server.stop(signal.SIGKILL)
    server = await servers.start("--iso-port", str(port), data=server.data)
    async with connected(port) as line, connected(port) as other:
        await step(stood_in | {"t": "0100"}, "00", 225_00)
        await step(follow_up(stood_in, "0120", 15_00), "00", 40_00)
        await step(late, "05", 40_00)
        await step(smaller, "00", 44_00)
        codes = await asyncio.gather(*(one.code(message(card, 10_00)) for one in [line, other] * 5))
        assert sorted(codes) == ["00"] * 5 + ["51"] * 5
    (await server.post("/sandbox/clock", {"advance_seconds": 8 * 86400})).ok()
    assert await server.balance(card.account) == (100_00, 0)
    file = tmp_path / "clearing.csv"
    rows = [f"A;presentment;2000;{card.pan};{int(meal['11'])};\x1b[32mLoja", f"B;Presentment;9000;{card.pan};;"]
    file.write_text("\r\n".join(["\ufeffRecord ID;Type;Amount;PAN;STAN;Merchant", *rows]), encoding="utf-8")
    for _ in range(2):
        finished = await lastro("cards", "clear", file, "--data", server.data)
        assert finished.code == 0, finished.output
    assert await server.balance(card.account) == (-10_00, 0)
    assert len(await server.all("/v1/cases", kind="card_overdraft")) == 1
    assert (await lastro("verify", "--data", server.data)).code == 0
