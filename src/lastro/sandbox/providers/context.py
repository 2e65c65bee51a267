import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from lastro.sandbox.clock import SimulatedClock
from lastro.sandbox.faults import Faults
from lastro.sandbox.providers.mercadopago import MercadoPagoSimulator
from lastro.sandbox.providers.records import Records
from lastro.sandbox.providers.simulator import Simulator, Truth
from lastro.sandbox.providers.stripe import StripeSimulator
from lastro.sandbox.simulators import serving
from lastro.values.errors import NotFound, Refusal
from lastro.web.calls import Call
from lastro.web.context import Bank, Context
from lastro.web.inputs import Body
from lastro.web.listeners import Listener
from lastro.web.routing import Routes

routes = Routes("Sandbox")

SIMULATORS: dict[str, type[Simulator]] = {"stripe": StripeSimulator, "mercadopago": MercadoPagoSimulator}
_BANK_URL = "bank-url-for-providers"


class Simulators(dict[str, Simulator]):
    def named(self, kind: str) -> Simulator:
        if kind not in self:
            raise NotFound(f"The simulators are: {', '.join(self)}.")
        return self[kind]


class NotSimulable(Refusal, code="not_simulable"):
    """The simulator has no payment of that id to which this could happen."""


class SimulatedPayments(msgspec.Struct):
    data: list[Truth]
    next_cursor: None = None


class Happening(Body):
    action: Literal["pay", "decline", "dispute", "fail_refund"]


@routes.get("/sandbox/providers/{kind}/payments", scope="sandbox:write")
async def list_simulated_payments(call: Call, kind: str) -> SimulatedPayments:
    """What the simulator really charged and refunded, whatever faults are on."""
    return SimulatedPayments(call.bank.get(Simulators).named(kind).truths())


@routes.post(
    "/sandbox/providers/{kind}/payments/{id}",
    scope="sandbox:write",
    status=200,
    keyed_by_item=True,
    refusals=[NotSimulable],
)
async def act_on_simulated_payment(call: Call, kind: str, id: str, body: Happening) -> Happening:
    """Plays the payer or the issuer. The id is an attempt's `provider_id`."""
    if not call.bank.get(Simulators).named(kind).happen(id, body.action):
        raise NotSimulable
    return body


def _webhook_url(folder: Path, kind: str) -> str | None:
    try:
        return f"{(folder / _BANK_URL).read_text(encoding='ascii')}/v1/providers/{kind}/webhook"
    except FileNotFoundError:
        return None


@asynccontextmanager
async def _simulate(bank: Bank) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if folder := bank.settings.sandbox_folder:
            clock, simulators = bank.get(SimulatedClock), Simulators()
            for kind, simulator_type in SIMULATORS.items():
                simulator = simulators[kind] = simulator_type(
                    Records(folder / f"{kind}.sqlite"),
                    now=lambda: clock.now().timestamp(),
                    fault=partial(bank.get(Faults).current, kind),
                    webhook_url=partial(_webhook_url, folder, kind),
                )
                stack.push_async_callback(simulator.close)
                bank.simulator_urls[kind] = await stack.enter_async_context(serving(simulator.application()))
            bank.provide(simulators)
        yield


@asynccontextmanager
async def _announce_address(bank: Bank, listener: Listener) -> AsyncIterator[None]:
    """In a file, for a worker's simulators too. Under TLS they send no webhooks, and polling does the work."""
    folder = bank.settings.sandbox_folder
    if folder and listener.tls_cert:
        (folder / _BANK_URL).unlink(missing_ok=True)
    elif folder:
        scratch = folder / f"url-{uuid.uuid4()}"
        scratch.write_text(listener.url, encoding="ascii")
        scratch.replace(folder / _BANK_URL)
    yield


CONTEXT = Context(sandbox_routes=routes, on_open=[_simulate], on_serve=[_announce_address])
