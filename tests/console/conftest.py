import html
import re
import uuid
from contextlib import AsyncExitStack
from typing import NamedTuple

import aiohttp
import pytest

from lastro.access.keyring import Keyring
from lastro.console import operators
from lastro.console.model import Role
from lastro.storage.commands import Act
from tests.support.api import eventually

PASSWORD = "correto cavalo bateria ação"


class Shown(NamedTuple):
    status: int
    path: str
    html: str
    headers: object

    @property
    def text(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.html)).split())


class Desk:
    """An operator's browser, without the browser."""

    def __init__(self, session):
        self.session = session
        self.csrf = ""

    async def send(self, method, path, **options):
        async with self.session.request(method, path, **options) as response:
            shown = Shown(response.status, response.url.path, await response.text(), response.headers)
        self.csrf = (re.findall(r'name="csrf" value="(\w+)"', shown.html) or [self.csrf])[0]
        return shown

    async def get(self, path):
        return await self.send("GET", path)

    async def post(self, path, /, **form):
        return await self.send("POST", path, data={"csrf": self.csrf, "key": uuid.uuid4().hex} | form)

    async def do(self, action, subject="", /, **form):
        return await self.post(f"/console/do/{action}", subject=subject, **form)

    async def search(self, text):
        return await self.post("/console/search", q=text)

    async def sees(self, path, text):
        async def is_shown():
            return text in (await self.get(path)).text

        await eventually(is_shown)


async def invite(bank, name, role):
    secret = operators.new_secret()
    command = operators.AddOperator(bank.inside.get(Keyring), name, Role(role), secret, act=Act("add", "test", None))
    await bank.shard.writer.run(command)
    return operators.link_path(secret)


async def enrol(desk, link):
    import pyotp

    totp = pyotp.TOTP(re.search(r'id="secret">(\w+)', (await desk.get(link)).html)[1])
    assert (await desk.post(link, password=PASSWORD, again=PASSWORD, code=totp.now())).path == "/console"
    return totp


@pytest.fixture
async def desks():
    """Opens a desk at a bank. With a role, a new operator is signed in at it."""
    async with AsyncExitStack() as stack:

        async def open_desk(bank, role=None, name=None, language="en"):
            jar, headers = aiohttp.CookieJar(unsafe=True), {"Accept-Language": language}
            desk = Desk(
                await stack.enter_async_context(aiohttp.ClientSession(bank.url, cookie_jar=jar, headers=headers))
            )
            if role:
                desk.totp = await enrol(desk, await invite(bank, name or uuid.uuid4().hex[:8], role))
            return desk

        yield open_desk
