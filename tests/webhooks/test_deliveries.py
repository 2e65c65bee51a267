import asyncio
import socket
from ipaddress import ip_address, ip_network

import pytest
from aiohttp import web
from aiohttp.resolver import DefaultResolver
from standardwebhooks import Webhook, WebhookVerificationError

from lastro.values.settings import Settings
from lastro.webhooks.addresses import is_allowed
from tests.support.api import eventually, item
from tests.support.bank import running_bank


async def subscribe(bank, url, *event_types):
    return (await bank.post("/v1/webhooks", {"url": url, "event_types": list(event_types) or None})).ok()


def deliveries(bank, webhook, **query):
    return lambda: bank.all(f"/v1/webhooks/{webhook['id']}/deliveries", **query)


def verifies(secret, received):
    try:
        return bool(Webhook(secret).verify(received.body, dict(received.headers)))
    except WebhookVerificationError:
        return False


async def test_each_webhook_gets_its_types_of_later_events_signed(working_bank, receivers):
    bank, everything, some = working_bank, await receivers(), await receivers()
    cash, ana = await bank.cash(), await bank.account()
    cursor = (await bank.get("/v1/events"))["next_cursor"]
    first, second = await subscribe(bank, everything.url), await subscribe(bank, some.url, "customer.active", "hold.*")
    await bank.transfer(cash, ana, 1, description="pão")
    await bank.hold(cash, ana, 1)
    await bank.customer()
    feed = await bank.all("/v1/events", cursor=cursor)
    await asyncio.gather(everything.wait_for(len(feed)), some.wait_for(2))
    expected = {event["id"]: event | {"timestamp": event["created_at"]} for event in feed}
    assert {one.headers["webhook-id"]: one.json for one in everything.received} == expected
    assert sorted(one.json["type"] for one in some.received) == ["customer.active", "hold.open"]
    assert all(verifies(first["secret"], one) and not verifies(second["secret"], one) for one in everything.received)
    assert (await bank.get(f"/v1/webhooks/{first['id']}")).body == first | {"secret": None}
    assert (await bank.post("/v1/webhooks", {"url": some.url, "event_types": ["audit"]}))["field"] == "event_types"
    blind = await bank.new_api_key("webhooks:write")
    assert (await bank.send_as(blind["secret"], "POST", "/v1/webhooks", json={"url": some.url})).status == 403


async def test_a_failure_is_retried_within_ten_seconds_and_logged(working_bank, receivers):
    bank, elsewhere = working_bank, await receivers()
    answers = iter([web.Response(status=307, headers={"Location": elsewhere.url}), 200])
    receiver = await receivers(lambda _: next(answers))
    webhook = await subscribe(bank, receiver.url)
    await bank.account()
    first, second = await receiver.wait_for(2, seconds=10)
    assert (first.body, first.headers["webhook-id"], elsewhere.received) == (
        second.body,
        second.headers["webhook-id"],
        [],
    )
    [delivery] = await eventually(deliveries(bank, webhook, status="delivered"))
    assert [attempt["status"] for attempt in delivery["attempts"]] == [307, 200]

    receiver.answer = lambda _: 204
    await bank.post(f"/v1/webhooks/{webhook['id']}/replays", {"event_ids": [delivery["event_id"]]})
    assert (await receiver.wait_for(3))[-1].body == first.body


async def test_a_delivery_fails_at_its_deadline_and_can_be_replayed(working_bank, receivers):
    bank, receiver = (
        working_bank,
        await receivers(lambda _: web.Response(status=429, headers={"Retry-After": "9" * 400})),
    )
    webhook = await subscribe(bank, receiver.url)
    await bank.account()
    await receiver.wait_for(1)
    await bank.post("/sandbox/clock", {"advance_seconds": 3 * 86_400})
    await eventually(deliveries(bank, webhook, status="failed"))
    receiver.answer = lambda _: 200
    assert (await bank.post(f"/v1/webhooks/{webhook['id']}/replays")).status == 202
    await eventually(deliveries(bank, webhook, status="delivered"))
    assert verifies(webhook["secret"], receiver.received[-1])


async def test_a_dead_endpoint_delays_no_other(working_bank, receivers):
    bank, hanging, healthy = working_bank, await receivers(lambda _: asyncio.Event().wait()), await receivers()
    cash, ana = await bank.cash(), await bank.account()
    for receiver in (hanging, healthy):
        await subscribe(bank, receiver.url)
    await bank.batch([item(f"k{n}", cash, ana, 1) for n in range(1500)])
    await healthy.wait_for(1500, seconds=14)  # before the first of the hanging attempts times out
    assert (len({one.json["id"] for one in healthy.received}), len(hanging.received)) == (1500, 4)


async def test_both_secrets_sign_during_a_rotation(working_bank, receivers):
    bank, receiver = working_bank, await receivers()
    old = await subscribe(bank, receiver.url)
    path = f"/v1/webhooks/{old['id']}/rotate"
    new, replay = [await bank.post(path, {"grace_seconds": 100}, key="k") for _ in range(2)]
    assert replay["secret"] is None
    for count, old_verifies in [(1, True), (2, False)]:
        await bank.account()
        latest = (await receiver.wait_for(count))[-1]
        assert (verifies(old["secret"], latest), verifies(new["secret"], latest)) == (old_verifies, True)
        await eventually(deliveries(bank, old, status="delivered"))
        await bank.advance_clock(100)


async def test_a_410_disables_a_webhook_until_it_is_enabled_again(working_bank, receivers):
    bank, receiver = working_bank, await receivers(lambda _: 410)
    webhook = await subscribe(bank, receiver.url)
    await bank.account()
    await eventually(lambda: bank.all("/v1/webhooks", status="disabled"))
    await bank.account(name="missed")
    receiver.answer = lambda _: 200
    await bank.patch(f"/v1/webhooks/{webhook['id']}", {"status": "enabled"})
    await bank.account(name="seen")
    await eventually(deliveries(bank, webhook, status="delivered"))
    assert [one.json["data"]["name"] for one in receiver.received] == ["Wallet", "seen"]
    assert (await bank.delete(f"/v1/webhooks/{webhook['id']}"))["status"] == "deleted"
    assert await bank.findings() == []


@pytest.fixture
def names_resolve_to_loopback(monkeypatch):
    async def resolve(self, host, port=0, family=socket.AF_INET):
        return [{"hostname": host, "host": "127.0.0.1", "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}]

    monkeypatch.setattr(DefaultResolver, "resolve", resolve)


@pytest.mark.usefixtures("names_resolve_to_loopback")
async def test_a_live_bank_refuses_a_private_address_at_connection_time(live_bank, receivers):
    bank, receiver = live_bank, await receivers()
    for url in [
        receiver.url,
        f"https://localhost:{receiver.port}",
        f"http://hooks.invalid:{receiver.port}",
        "file:///x",
        "x",
    ]:
        assert (await bank.post("/v1/webhooks", {"url": url}))["field"] == "url"
    webhook = await subscribe(bank, f"https://hooks.invalid:{receiver.port}/")
    await bank.account()

    async def attempts():
        return [attempt for delivery in await deliveries(bank, webhook)() for attempt in delivery["attempts"]]

    assert (await eventually(attempts))[0]["error"] == "address_refused"


@pytest.mark.usefixtures("names_resolve_to_loopback")
async def test_a_setting_allows_a_private_network(database_url, receivers):
    receiver, settings = await receivers(), Settings(webhook_networks=[ip_network("127.0.0.0/8")])
    async with running_bank(database_url, jobs=True, settings=settings) as bank:
        await subscribe(bank, f"http://hooks.invalid:{receiver.port}/")
        await bank.account()
        assert (await receiver.wait_for(1))[0].json["type"] == "account.active"


def test_only_public_addresses_are_allowed_by_default():
    """Judges numbers only. Nothing is connected to."""
    private = [
        "10.0.0.1",
        "172.16.0.1",
        "192.168.1.1",
        "100.64.0.1",
        "169.254.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "127.0.0.2",
    ]
    private += ["::1", "fd00::1", "fe80::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"]
    assert [address for address in private if is_allowed(ip_address(address), Settings())] == []
    assert all(is_allowed(ip_address(address), Settings()) for address in ["200.1.2.3", "2804::1"])
    assert not is_allowed(
        ip_address("200.1.2.3"), Settings(webhook_networks=[ip_network("10.0.0.0/8")]), encrypted=False
    )
