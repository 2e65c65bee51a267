from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta

from lastro.sandbox.bureau import BureauSimulator
from lastro.sandbox.clock import SimulatedClock
from lastro.sandbox.faults import Faults
from lastro.sandbox.simulators import serving
from lastro.web.calls import Call
from lastro.web.context import Bank, Context, OnClockMoved
from lastro.web.inputs import Body
from lastro.web.routing import Routes

routes = Routes("Sandbox")

_FAULT = (
    r"^(lose_request|lose_response|http_500|unavailable|duplicate|reorder"
    r"|delay:[0-9]{1,5}|reject:[A-Za-z0-9_.-]{1,64})$(?!\n)"
)


class Fault(Body):
    target: Literal["bureau", "spi", "dict", "stripe", "mercadopago"]
    fault: Annotated[str, Meta(pattern=_FAULT, examples=["unavailable"])]


@routes.post("/sandbox/faults", scope="sandbox:write")
async def inject_fault(call: Call, body: Fault) -> Fault:
    """Makes a simulator misbehave until the faults are deleted."""
    call.bank.get(Faults).set(body.target, body.fault)
    return body


@routes.delete("/sandbox/faults", scope="sandbox:write", status=204)
async def delete_faults(call: Call) -> None:
    call.bank.get(Faults).clear()


@asynccontextmanager
async def _simulate(bank: Bank) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if folder := bank.settings.sandbox_folder:
            bank.provide(Faults(folder))
            bank.provide(SimulatedClock(folder))
            bureau = web.Application()
            bureau.router.add_post("/checks", BureauSimulator(bank.get(Faults)).check)
            bank.simulator_urls["bureau"] = await stack.enter_async_context(serving(bureau))
        yield


CONTEXT = Context(
    sandbox_routes=routes,
    on_open=[_simulate],
    extensions=[OnClockMoved(lambda bank, ahead: bank.get(SimulatedClock).set_ahead(ahead))],
)
