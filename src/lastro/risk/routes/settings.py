from typing import Annotated, Literal

import pyotp
from msgspec import Meta

from lastro.access.keyring import Keyring
from lastro.customers.model import CUSTOMER, Customer, CustomerEnded
from lastro.customers.routes.customers import READ, WRITE
from lastro.customers.store import CUSTOMERS
from lastro.risk import views
from lastro.risk.limits import LIMITS, NIGHT_START
from lastro.risk.model import DEVICE, Device, DeviceId, Enrolment, SubjectType, link_of
from lastro.risk.rules import Ceiling, check_limit
from lastro.risk.service.settings import EnrolTotp, RegisterDevice, RemoveDevice, RemoveTotp, SetLimits
from lastro.risk.store import AUTHENTICATORS, DEVICES, read_authenticators
from lastro.risk.traces import Traces
from lastro.values.errors import NotFound
from lastro.web.calls import Call
from lastro.web.inputs import Body, Name, check_required_text
from lastro.web.pages import Page, PageQuery, page_of_rows
from lastro.web.routing import Routes

routes = Routes("Customer security")


class NewDevice(Body):
    device_id: DeviceId
    name: Name | None = None

    def __post_init__(self) -> None:
        check_required_text("device_id", self.device_id)


class DeviceQuery(PageQuery, kw_only=True):
    status: Enrolment | None = None


class NewTotp(Body):
    issuer: Annotated[Name, Meta(description="What the authenticator app calls your bank.")] = "Lastro"


class NewLimits(Body):
    limits: Annotated[
        dict[str, Ceiling], Meta(description=f"By name: {', '.join(LIMITS)}.", examples=[{"pix_night": 50000}])
    ] = {}  # noqa: RUF012
    pix_night_start: Annotated[Literal[20, 22], Meta(description="The hour, in São Paulo.")] | None = None

    def __post_init__(self) -> None:
        for name, value in self.limits.items():
            check_limit(name, value)


async def _customer(call: Call, id: str) -> Customer:
    return await call.find(CUSTOMERS.by_key, CUSTOMER.parse(id))


async def _device(call: Call, id: str, device: str) -> Device:
    found = await call.find(DEVICES.by_key, DEVICE.parse(device))
    if found.customer != CUSTOMER.parse(id):
        raise NotFound
    return found


async def _show(call: Call, device: Device) -> views.Device:
    return (await views.devices(call.bank, [device]))[0]


@routes.post("/v1/customers/{id}/devices", scope=WRITE, refusals=[CustomerEnded])
async def register_device(call: Call, id: str, body: NewDevice) -> views.Device:
    """Call it once your app has proved that the device is the customer's. It lifts the caps on Pix."""
    fingerprint = call.bank.get(Traces).fingerprint(SubjectType.DEVICE, body.device_id)
    fields = {"device_id": body.device_id.strip(), "name": body.name}
    command = RegisterDevice(await _customer(call, id), call.bank.get(Keyring), fingerprint, fields)
    return await _show(call, await call.run(command, recall=DEVICES.by_key))


@routes.get("/v1/customers/{id}/devices", scope=READ)
async def list_devices(call: Call, id: str, query: DeviceQuery) -> Page[views.Device]:
    customer = await _customer(call, id)
    found = await page_of_rows(call, query, DEVICES, lambda row: row, customer=customer.number, status=query.status)
    await call.audit(customer.id)
    return Page(await views.devices(call.bank, found.data), found.next_cursor)


@routes.get("/v1/customers/{id}/devices/{device}", scope=READ)
async def get_device(call: Call, id: str, device: str) -> views.Device:
    found = await _device(call, id, device)
    await call.audit(id)
    return await _show(call, found)


@routes.delete("/v1/customers/{id}/devices/{device}", scope=WRITE)
async def remove_device(call: Call, id: str, device: str) -> views.Device:
    found = await _device(call, id, device)
    fingerprint = call.bank.get(Traces).fingerprint(SubjectType.DEVICE, (await _show(call, found)).device_id or "")
    command = RemoveDevice(found.number, link_of(found.account, fingerprint))
    return await _show(call, await call.run(command, recall=DEVICES.by_key))


@routes.post("/v1/customers/{id}/totp", scope=WRITE, refusals=[CustomerEnded])
async def enrol_totp(call: Call, id: str, body: NewTotp) -> views.Authenticator:
    """Replaces any earlier authenticator. It answers only the challenges that begin afterwards."""
    customer, secret = await _customer(call, id), pyotp.random_base32()
    enrolled = await call.run(EnrolTotp(customer, call.bank.get(Keyring), secret), recall=AUTHENTICATORS.by_key)
    shown = views.authenticator(enrolled)
    if not call.replayed:
        shown.secret = secret
        shown.uri = pyotp.TOTP(secret).provisioning_uri(customer.account_number, issuer_name=body.issuer)
    return shown


@routes.get("/v1/customers/{id}/totp", scope=READ)
async def get_totp(call: Call, id: str) -> views.Authenticator:
    return views.authenticator(await call.find(read_authenticators, CUSTOMER.parse(id)))


@routes.delete("/v1/customers/{id}/totp", scope=WRITE)
async def remove_totp(call: Call, id: str) -> views.Authenticator:
    return views.authenticator(await call.run(RemoveTotp(await _customer(call, id)), recall=AUTHENTICATORS.by_key))


@routes.get("/v1/customers/{id}/limits", scope=READ)
async def get_limits(call: Call, id: str) -> views.Limits:
    return await views.limits(call.bank, await _customer(call, id))


@routes.post("/v1/customers/{id}/limits", scope=WRITE, status=200, refusals=[CustomerEnded])
async def set_limits(call: Call, id: str, body: NewLimits) -> views.Limits:
    """A decrease applies at once. An increase, or a later start of the night, waits 24 hours."""
    customer = await _customer(call, id)
    wanted = body.limits | ({NIGHT_START: body.pix_night_start} if body.pix_night_start else {})
    await call.run(SetLimits(customer, wanted, views.bank_limits(call.bank, customer)), recall=CUSTOMERS.by_key)
    return await views.limits(call.bank, customer)
