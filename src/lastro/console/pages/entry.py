"""Signing in and out, one-time links, the language and the style sheet."""

import base64
from functools import cache
from importlib.resources import files

from lastro.console import operators
from lastro.console.credentials import Passwords, matching_step
from lastro.console.model import PASSWORD_LENGTHS, LinkNotValid, TokenKind
from lastro.console.operators import Credentials, Holder, new_secret
from lastro.console.visits import LANGUAGES, Visit, own_path, page, routes
from lastro.values.ids import NOWHERE
from lastro.web.calls import Call
from lastro.web.raw import RawRequest, RawResponse
from lastro.web.routing import PUBLIC


@cache
def _asset(name: str) -> bytes:
    return files("lastro.console").joinpath(name).read_bytes()


@routes.get("/console/console.css", scope=PUBLIC, raw=True)
async def console_style(call: Call, request: RawRequest) -> RawResponse:
    return RawResponse(200, "text/css; charset=utf-8", _asset("console.css"), {"cache-control": "max-age=300"})


@routes.get("/console/icon.svg", scope=PUBLIC, raw=True)
async def console_icon(call: Call, request: RawRequest) -> RawResponse:
    return RawResponse(200, "image/svg+xml", _asset("icon.svg"), {"cache-control": "max-age=86400"})


@page("GET", "/console/sign-in", None)
async def sign_in_form(visit: Visit) -> RawResponse:
    return visit.render("sign_in", to=own_path(visit.query.get("to", "")))


@page("POST", "/console/sign-in", None)
async def sign_in(visit: Visit) -> RawResponse:
    form, session = visit.form, new_secret()
    login = await operators.find_login(visit.shard, form.get("name", "").strip().lower())
    number = login.operator if login else NOWHERE
    stored = login.password_hash if login else None
    matching_hash = await visit.bank.get(Passwords).matching_hash(stored, form.get("password", ""))
    secret = (await visit.keyring.read(number)).get("totp")
    step = matching_step(secret, form.get("code", "")) if secret else None
    if not await visit.shard.writer.run(operators.SignIn(number, matching_hash, step, session)):
        return visit.render("sign_in", status=401, to=visit.back, failed=True)
    visit.secret = session
    return visit.redirect(visit.back)


@page("POST", "/console/sign-out", None)
async def sign_out(visit: Visit) -> RawResponse:
    if visit.holder:
        await visit.shard.writer.run(operators.SignOut(visit.holder))
    visit.secret = new_secret()
    return visit.redirect("/console/sign-in")


@page("POST", "/console/language", None)
async def choose_language(visit: Visit) -> RawResponse:
    if visit.form.get("language") in LANGUAGES:
        visit.language = visit.form["language"]
    return visit.redirect(visit.back)


async def _link(visit: Visit, secret: str) -> Holder:
    holder = await operators.find_holder(visit.shard, secret)
    if not holder or holder.token.kind == TokenKind.SESSION:
        raise LinkNotValid
    return holder


async def _use(visit: Visit, link: Holder, credentials: Credentials | None) -> RawResponse:
    session = new_secret()
    command = operators.UseLink(link.operator.number, visit.keyring, link.token.digest, session, credentials)
    await visit.shard.writer.run(command)
    visit.secret = session
    return visit.redirect("/console")


def _totp_secret(visit: Visit, link: Holder) -> str:
    """Derived, so that loading the page again shows the secret that was already scanned."""
    return base64.b32encode(visit.keyring.digest("console totp", link.token.digest)[:20]).decode()


def _enrolment(visit: Visit, link: Holder, error: str | None = None) -> RawResponse:
    import pyotp
    import segno

    secret = _totp_secret(visit, link)
    uri = pyotp.TOTP(secret).provisioning_uri(link.name, issuer_name="Lastro")
    code = segno.make(uri).svg_inline(omitsize=True, light="#fff")
    return visit.render("enrol", status=400 if error else 200, name=link.name, secret=secret, qr=code, error=error)


@page("GET", "/console/link/{secret}", None)
async def open_link(visit: Visit, secret: str) -> RawResponse:
    """An invitation is spent by its form, not by a chat program's preview."""
    link = await _link(visit, secret)
    if link.token.kind == TokenKind.SANDBOX_LINK:
        return await _use(visit, link, None)
    return _enrolment(visit, link)


@page("POST", "/console/link/{secret}", None)
async def enrol(visit: Visit, secret: str) -> RawResponse:
    link, password = await _link(visit, secret), visit.form.get("password", "")
    if len(password) not in PASSWORD_LENGTHS:
        return _enrolment(visit, link, "The password must have 12 to 256 characters.")
    if password != visit.form.get("again"):
        return _enrolment(visit, link, "The two passwords differ.")
    totp_secret = _totp_secret(visit, link)
    if not (step := matching_step(totp_secret, visit.form.get("code", ""))):
        return _enrolment(visit, link, "The code is wrong. Type the one that the app shows now.")
    return await _use(visit, link, Credentials(await visit.bank.get(Passwords).hash(password), totp_secret, step))
