"""In the system's Chromium. With LASTRO_TEST_SCREENSHOTS set to a folder, every page's picture is saved there."""

import os
import re
import shutil
from pathlib import Path

import pyotp
import pytest
from playwright.async_api import async_playwright, expect

from lastro.access.keyring import Keyring
from lastro.cli.options import ClientOptions
from lastro.cli.remote import reach_server
from lastro.cli.tour import console as chapter
from lastro.cli.tour.guide import Guide
from lastro.console.operators import sandbox_link
from tests.console.conftest import PASSWORD, invite

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
MARKUP = '<img src=x onerror="document.title=1"><b id="injected">{{ 7*7 }}'

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")


@pytest.fixture
async def page(working_bank):
    """Afterwards, it must have asked nothing of another host and broken no content policy."""
    complaints = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=[*FLAGS.split(), "--disable-sync"])
        page = await browser.new_page(base_url=working_bank.url, locale="en-US")
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: request.url.startswith(working_bank.url) or complaints.append(request.url))
        expect.set_options(timeout=60_000)
        yield page
        await browser.close()
    assert complaints == []


async def enter_sandbox(bank, page):
    await page.goto(await sandbox_link(bank.shard, bank.inside.get(Keyring)))


async def look(page, name):
    for width in (1360, 375):
        await page.set_viewport_size({"width": width, "height": 800})
        assert await page.evaluate("document.documentElement.scrollWidth") <= width, (name, width)
        if folder := os.environ.get("LASTRO_TEST_SCREENSHOTS"):
            await page.screenshot(path=Path(folder, f"{width}-{re.sub(r'[^a-z]+', '-', name)}.png"), full_page=True)


@pytest.mark.timeout(300)
async def test_every_page_of_the_demos_bank_fits_a_desktop_and_a_phone(working_bank, page, receivers):
    bank = working_bank
    await bank.post("/v1/webhooks", {"url": (await receivers()).url, "event_types": ["payment.*", "charge.*"]})
    async with reach_server(ClientOptions(url=bank.url, api_key=bank.api_key)) as server:
        await chapter.narrate(Guide(server))
    await enter_sandbox(bank, page)
    await page.get_by_role("button", name="Português").click()
    await expect(page.locator("#books")).to_contain_text("Fecham")
    waiting, seen = ["/console"], set()
    while waiting:
        path = waiting.pop(0)
        if (shape := re.sub(r"_[0-9a-f]{20}|\?.*", "", path)) not in seen:
            seen.add(shape)
            assert (await page.goto(path)).status == 200, path
            await look(page, shape)
            waiting += await page.eval_on_selector_all("a[href]", "links => links.map(a => a.getAttribute('href'))")
    assert {
        f"/console/r/{prefix}" for prefix in ("cus", "acc", "pay", "pix", "auth", "chg", "case", "whk", "dec")
    } <= seen

    [ring] = await bank.all("/v1/cases", kind="mule_ring")
    await page.goto(f"/console/r/{ring['id']}")
    await expect(page.locator("#ring .member")).to_have_count(5)
    await look(page, "ring")
    await page.check("input[value=block]")
    await page.fill("[name=note]", "Same phone, one collector.")
    await page.get_by_role("button", name="Resolver o caso").click()
    await page.locator("#ring .collector circle").click()
    await expect(page.locator(".heading .badge")).to_have_text("bloqueado")


async def test_an_operator_enrols_and_a_customers_markup_stays_text(working_bank, page):
    bank = working_bank
    customer = await bank.customer(MARKUP)
    await bank.transfer(await bank.cash(), customer["account_id"], 100, description=MARKUP)
    await page.goto("/console")
    await look(page, "sign-in")
    await page.goto(await invite(bank, "ana", "analyst"))
    await look(page, "enrol")
    await page.fill("[name=password]", PASSWORD)
    await page.fill("[name=again]", PASSWORD)
    await page.fill("[name=code]", pyotp.TOTP(await page.inner_text("#secret")).now())
    await page.get_by_role("button", name="Sign in").click()
    for text in (MARKUP, customer["id"]):
        await page.get_by_role("searchbox").fill(text)
        await page.get_by_role("button", name="Search").click()
        await expect(page.locator("#injected")).to_have_count(0)
    await page.get_by_role("button", name="Reveal personal data").click()
    for part in ("#details", "#statement"):
        await expect(page.locator(part)).to_contain_text(MARKUP)
    await look(page, "revealed")


async def test_the_playground_breaks_a_provider_and_shows_the_recovery(working_bank, page):
    await enter_sandbox(working_bank, page)
    await page.goto("/console/playground")
    await page.get_by_role("button", name="Make a customer").click()
    watched = page.frame_locator("iframe").locator("body")
    await page.get_by_role("button", name="Swipe card").click()
    await expect(watched).to_contain_text("Authorisation")
    await page.select_option("[name=target]", "stripe")
    await page.select_option("[name=fault]", "http_500")
    await page.get_by_role("button", name="Break it").click()
    await page.get_by_role("button", name="Collect charge").click()
    await expect(watched).to_contain_text("confirming")
    await look(page, "playground-broken")
    await page.get_by_role("button", name="Mend everything").click()
    await expect(watched).to_contain_text("succeeded")

    await page.goto(f"/console/r/{await page.input_value('[name=account]')}")
    await page.click("#block_funds summary")
    await page.fill("#block_funds [name=amount]", "1.000,00")
    await page.fill("#block_funds [name=reason]", "A court order")
    await page.click("#block_funds button")
    await page.get_by_role("button", name="other operator").click()
    await look(page, "approval")
    await page.get_by_role("button", name="Approve").click()
    await page.locator("#request a").first.click()
    await expect(page.locator("#held")).to_have_text("R$1,025.00")
