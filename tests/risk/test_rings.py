import asyncio
import json
import os
import random
from collections import Counter

from lastro.ledger.service.holds import CaptureHold
from tests.risk.conftest import pay, payers, publish
from tests.risk.rail import spend
from tests.support.api import item


async def search(bank, **criteria):
    return (await bank.post("/v1/risk/ring-searches", criteria)).ok()["rings"]


def accounts_of(customers):
    return {customer["account_id"] for customer in customers}


async def test_a_ring_is_one_case_with_its_graph_and_one_action_stops_it(bank):
    collector, *mules, late, neighbour = await payers(bank, 6)
    for mule in mules:
        await pay(bank, mule, collector["account_id"], 150_00, device_id="burner")
    await pay(bank, neighbour, await bank.account(), 150_00, device_id="burner")

    [ring] = await search(bank)
    assert (ring["collector"], set(ring["members"])) == (collector["account_id"], accounts_of(mules))
    assert await search(bank) == [ring | {"is_new": False}]
    graph = (await bank.get(f"/v1/cases/{ring['case_id']}"))["evidence"]["graph"]
    assert sorted(edge["type"] for edge in graph["edges"]) == ["device"] * 3 + ["money"] * 3

    await pay(bank, late, mules[0]["account_id"], 100_00, device_id="burner")
    [grown] = await search(bank)
    [case] = await bank.all("/v1/cases", kind="mule_ring", status="open")
    assert (case["id"], len(grown["members"])) == (grown["case_id"], 4)

    await bank.set_status(mules[0]["account_id"], "blocked")
    (await bank.resolve(case, "limit")).ok()
    statuses = [(await bank.statuses(one))[1] for one in (*mules, late, collector, neighbour)]
    assert statuses == ["blocked", "limited", "limited", "limited", "limited", "active"]
    seen = json.dumps([await bank.all("/v1/events"), (await bank.get(f"/v1/customers/{late['id']}/export")).ok()])
    assert not [word for word in ("mule", "case_", "collector") if word in seen]
    assert await bank.findings() == []


async def test_money_that_converges_at_another_bank_is_a_ring_too(bank):
    mules = await payers(bank, 3)
    for mule in mules:
        decision = await spend(bank, mule, 150_00, device_id="burner")
        await bank.shard.writer.run(CaptureHold(number=decision.hold, owner=decision.owner))
    [ring] = await search(bank)
    assert ring["collector"].startswith("outside_")
    (await bank.resolve({"id": ring["case_id"]}, "block")).ok()
    assert [(await bank.statuses(mule))[1] for mule in mules] == ["blocked"] * 3


async def test_recall_and_false_alarms_in_a_seeded_population(bank):
    """RING_SCALE=20 makes it the population of docs/risk.md."""
    scale, chance = int(os.environ.get("RING_SCALE", "1")), random.Random(4)
    await publish(bank, rules=[])
    shops = [await bank.account() for _ in range(3 * scale)]
    movements, devices, planted, look_alikes = [], [], {}, {}
    cash = await bank.cash()

    async def people(count, *, sharing=None, funds=100_000_00):
        group = await payers(bank, count, funds=funds)
        devices.extend(
            (one, device) for index, one in enumerate(group) for device in (sharing(index) if sharing else ())
        )
        return [one["account_id"] for one in group]

    def shop_around(account, times):
        movements.extend((account, chance.choice(shops), chance.randint(10_00, 200_00)) for _ in range(times))

    for number in range(scale):
        for account in await people(40):
            shop_around(account, 8)
        for home in range(4):  # households that share a tablet, half of them loyal to one busy shop
            favourite = chance.choice(shops)
            for account in await people(chance.randint(3, 5), sharing=lambda _, name=f"{number} {home}": [name]):
                shop_around(account, 4)
                movements.extend([(account, favourite, 900_00)] * (home % 2))
        for shape in ("star", "chain", "linked devices", "no shared device"):
            name, collector = f"{number} {shape}", await bank.account()
            sharing = {
                "linked devices": lambda index, name=name: [f"{name} {index}", f"{name} {index + 1}"],
                "no shared device": None,
            }.get(shape, lambda _, name=name: [name])
            mules = await people(chance.randint(3, 6), sharing=sharing, funds=600_00)
            passed_on = 0
            for mule, payee in zip(mules, [*mules[1:], collector], strict=True):
                shop_around(mule, 3)
                loot = chance.randint(1_000_00, 4_000_00)
                passed_on = loot * 9 // 10 + (passed_on if shape == "chain" else 0)
                movements += [(cash, mule, loot), (mule, payee if shape == "chain" else collector, passed_on)]
            planted[collector] = shape, set(mules)
        for rent_share, wage in (
            ("a third", 3_600_00),
            ("most", 2_000_00),
        ):  # flatmates on one tablet, who mostly pay rent
            landlord, name = await bank.account(), f"{number} flat {wage}"
            look_alikes[landlord] = rent_share
            for account in await people(3, sharing=lambda _, name=name: [name], funds=wage):
                shop_around(account, 4)
                movements.append((account, landlord, 1_200_00))
    await asyncio.gather(
        *(bank.post(f"/v1/customers/{one['id']}/devices", {"device_id": name}) for one, name in devices)
    )
    for start in range(0, len(movements), 5000):
        items = [item(f"{start} {index}", *one) for index, one in enumerate(movements[start : start + 5000])]
        assert {result["status"] for result in (await bank.batch(items))["results"]} == {201}

    found = {ring["collector"]: set(ring["members"]) for ring in await search(bank)}
    caught = [shape for collector, (shape, mules) in planted.items() if found.get(collector) == mules]
    false_alarms = found.keys() - planted.keys()
    customers = await bank.database.fetchval("select count(*) from customers")
    print(f"{customers} customers, {len(movements)} transfers, {len(caught)} of {len(planted)} rings found,")
    print(f"{len(false_alarms & set(shops))} of {len(shops)} shops flagged,")
    print(f"and flats by their rent's share of wages: {Counter(map(look_alikes.get, false_alarms))}")
    assert sorted(caught) == sorted(["star", "chain", "linked devices"] * scale)
    assert {look_alikes.get(collector) for collector in false_alarms} <= {"most"}
