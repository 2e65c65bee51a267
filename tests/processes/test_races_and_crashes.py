"""Two server processes on one database, through HTTP."""

import asyncio
import signal
from collections import Counter
from contextlib import suppress

import aiohttp
import psutil
import pytest

from tests.support.api import eventually, item
from tests.support.processes import lastro


@pytest.fixture
async def two(servers):
    first = await servers.start()
    return first, await servers.start("--database-url", first.database_url)


async def test_of_fifty_withdrawals_of_the_whole_balance_one_wins(two):
    cash = await two[0].cash()
    for _ in range(10):
        ana = await two[0].account(funds=100)
        answers = await asyncio.gather(*(two[n % 2].transfer(ana, cash, 100) for n in range(50)))
        assert Counter(answer.problem for answer in answers) == {(201, None): 1, (422, "insufficient_funds"): 49}
        assert await two[1].posted(ana) == 0


async def test_fifty_retries_of_one_key_have_one_effect(two):
    cash, ana = await two[0].cash(), await two[0].account()
    for round_ in range(10):
        answers = await asyncio.gather(*(two[n % 2].transfer(cash, ana, 1, key=f"k{round_}") for n in range(50)))
        assert len({answer.ok()["id"] for answer in answers}) == 1
        assert Counter(answer.replayed for answer in answers) == {False: 1, True: 49}
    assert await two[1].posted(ana) == 10


def kill_postgresql(server, *, with_backends):
    postmaster = server.postmaster
    for process in [postmaster, *(postmaster.children() if with_backends else [])]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.mark.parametrize("victim", ["server", "postmaster", "postgresql", "everything"])
async def test_a_kill_under_load_loses_nothing_and_doubles_nothing(servers, two, victim):
    live = list(two)
    cash, ana = await live[0].cash(), await live[0].account()
    acknowledged, unanswered = {}, set()
    stop = asyncio.Event()

    async def send(server, keys):
        """Returns the transaction of each key that was acknowledged."""
        with suppress(aiohttp.ClientError):
            if len(keys) == 1:
                answer = await server.transfer(cash, ana, 1, key=keys[0], reference=keys[0])
                results = [answer.body | {"status": answer.status}]
            else:
                answer = await server.batch([item(key, cash, ana, 1, reference=key) for key in keys])
                results = answer.body.get("results") or [answer.body] * len(keys)
            assert {result["status"] for result in results} <= {201, 503}, answer.body
            return {key: result["id"] for key, result in zip(keys, results, strict=True) if result["status"] == 201}
        return {}

    async def load(worker):
        for count in range(2000):
            if stop.is_set():
                return
            keys = [f"{worker}-{count}-{n}" for n in range(100 if worker < 2 else 1)]
            acknowledged.update(posted := await send(live[worker % 2], keys))
            unanswered.update(set(keys) - set(posted))
            await asyncio.sleep(0 if posted else 0.1)

    async def more_acknowledged(count):
        goal = len(acknowledged) + count

        async def reached():
            return len(acknowledged) >= goal

        await eventually(reached, seconds=90)

    loading = asyncio.gather(*(load(worker) for worker in range(30)))
    for _ in range(2):
        await more_acknowledged(1000)
        if victim in ("server", "everything"):
            live[0].process.send_signal(signal.SIGKILL)
        if victim != "server":
            kill_postgresql(live[0], with_backends=victim != "postmaster")
        if victim in ("server", "everything"):
            await live[0].process.wait()
            live[0] = await servers.start(data=live[0].data, port=live[0].port)
    await more_acknowledged(1000)
    stop.set()
    await loading

    assert unanswered
    for key in sorted(unanswered)[:300]:
        acknowledged.update(await eventually(lambda key=key: send(live[0], [key])))
    rest = sorted(unanswered)[300:]
    for start in range(0, len(rest), 5000):
        acknowledged.update(await send(live[1], rest[start : start + 5000]))
    lines = await live[1].all(f"/v1/accounts/{ana}/entries", limit=1000)
    assert unanswered <= set(acknowledged)
    assert sorted((line["reference"], line["transaction_id"]) for line in lines) == sorted(acknowledged.items())
    assert await live[0].posted(ana) == len(acknowledged)
    assert (await lastro("verify", "--data", live[0].data)).code == 0
    assert "_failed" not in "".join(server.log.read_text() for server in (*two, live[0]))
