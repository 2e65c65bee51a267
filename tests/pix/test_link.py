"""A live bank, configured by its operator, against an SPI on loopback that misbehaves as the simulator never does."""

import asyncio
import ssl
from datetime import UTC, datetime

import pytest
from aiohttp import web

from lastro.flows.model import Outcome
from lastro.pix.adapters.spi import Query, Spi
from lastro.sandbox.spi.credentials import ensure_credentials
from lastro.sandbox.spi.wire import Notary
from tests.support.api import eventually

ISPB, E2E = "31415926", "E27182818202701011200abcdefghijk"


def offered_return(notary, return_id, recipient=ISPB):
    header = {
        "Fr/FIId/FinInstnId/Othr/Id": "00038166",
        "To/FIId/FinInstnId/Othr/Id": recipient,
        "BizMsgIdr": f"M{return_id[1:]}",
        "MsgDefIdr": "pacs.004.spi.1.5",
    }
    agents = {f"{side}Agt/FinInstnId/ClrSysMmbId/MmbId": ISPB for side in ("Dbtr", "Cdtr")}
    offered = {"RtrId": return_id, "OrgnlEndToEndId": E2E, "RtrdIntrBkSttlmAmt": "1.00", "RtrRsnInf/Rsn/Cd": "MD06"}
    document = {"PmtRtr/TxInf": offered | {"OrgnlTxRef": agents}}
    return notary.envelope("https://www.bcb.gov.br/pi/pacs.004/1.5", header, document)


@pytest.fixture
async def serve_spi(tmp_path):
    """Yields a function from a handler to the `network` settings that reach it."""
    ensure_credentials(tmp_path, ISPB)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "participant.pem")
    tls.load_cert_chain(tmp_path / "spi.pem", tmp_path / "spi.key")
    tls.verify_mode, runners = ssl.CERT_REQUIRED, []

    async def serve(handle):
        runners.append(runner := web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.1))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        url, theirs = f"https://127.0.0.1:{runner.addresses[0][1]}", (tmp_path / "spi.pem").read_text()
        ours = {
            "certificate": (tmp_path / "participant.pem").read_text(),
            "private_key": (tmp_path / "participant.key").read_text(),
        }
        trusted = {"trusted_authorities": theirs, "trusted_signers": theirs}
        return {"ispb": ISPB, "icom_url": url, "dict_url": url, "tls": ours, "signing": ours} | trusted

    yield serve
    for runner in runners:
        await runner.cleanup()


async def test_only_what_the_spi_signed_for_us_counts_and_it_is_committed_before_the_cursor_moves(
    live_bank, serve_spi, tmp_path
):
    notary, ids = Notary(tmp_path), [f"D{E2E[1:-1]}{number}" for number in range(3)]
    mail = [
        offered_return(notary, ids[0]).replace(b"1.00", b"9.00"),
        offered_return(notary, ids[1], "27182818"),
        offered_return(notary, ids[2]),
    ]
    kept_at_each_read, posts, starts = [], [], []

    async def handle(request):
        if request.method == "POST":
            posts.append(request.headers)
            return web.Response(status=429, headers={"Retry-After": "30"})
        if "/stream/" not in request.path or request.method == "DELETE":
            return web.Response(status=503)
        if request.path.endswith("start"):
            starts.append(request.path)
            await asyncio.sleep(60 if starts[1:] else 0)  # the worker's other stream gets nothing
        kept_at_each_read.append(len(await live_bank.all("/v1/pix/messages", direction="in")))
        await asyncio.sleep(0 if mail else 60)
        response = web.Response(
            body=mail.pop(0), content_type="application/xml", headers={"PI-Pull-Next": "/stream/next"}
        )
        response.enable_compression(web.ContentCoding.gzip)
        return response

    assert (await live_bank.get("/v1/pix/settings")).problem == (422, "pix_not_configured")
    network = await serve_spi(handle)
    for field, wrong in (
        ("icom_url", "http://127.0.0.1"),
        ("signing", network["tls"] | {"certificate": network["trusted_signers"]}),
    ):
        refused = await live_bank.send("PUT", "/v1/pix/settings", json={"network": network | {field: wrong}})
        assert (refused.status, refused["field"]) == (400, f"network.{field}")
    assert (await live_bank.send("PUT", "/v1/pix/settings", json={"network": network}))["ispb"] == ISPB

    async def all_read():
        return posts and 3 in kept_at_each_read

    await eventually(all_read)
    assert kept_at_each_read == [0, 1, 2, 3]
    assert [one["type"] for one in await live_bank.all("/v1/pix/messages", direction="in")] == [
        "unreadable",
        "unreadable",
        "pacs.004",
    ]
    assert [(one["end_to_end_id"], one["reason"]) for one in await live_bank.all("/v1/pix/returns")] == [
        (ids[2], "DS04")
    ]
    assert set(posts[0]) <= {"Host", "User-Agent", "Accept", "Accept-Encoding", "Content-Type", "Content-Length"}
    assert posts[0]["Host"] == "127.0.0.1"

    async def is_told_to_wait():
        [sent] = (await live_bank.inside.get(Spi).send([Query(E2E)], datetime.now(UTC))).values()
        return sent.outcome == Outcome.NOT_EXECUTED and sent.retry_after_seconds > 1

    await eventually(is_told_to_wait)
