"""Labels come from the code and from operators' settings, never from a request, so their number is bounded."""

from lastro.flows.model import FlowKind, kind_of
from lastro.telemetry.meters import OTHER
from lastro.web.application import rail_of
from lastro.web.context import Bank
from lastro.webhooks.model import DELIVERY_FLOW


def name_of(command: type) -> str:
    """A command's context and class, such as `ledger.PlaceHold`."""
    return f"{command.__module__.removeprefix('lastro.').partition('.')[0]}.{command.__name__.lstrip('_')}"


def dependency_label(dependency: str) -> str:
    """Each kind of webhook has one label, since there may be any number of receivers."""
    kind = kind_of(dependency)
    return kind if kind.endswith(DELIVERY_FLOW) else dependency


class FlowLabels:
    def __init__(self, bank: Bank) -> None:
        self._rails = {
            kind.name: rail_of(context)
            for context in bank.contexts
            for kind in context.extensions
            if isinstance(kind, FlowKind)
        }

    def of(self, dependency: str) -> dict[str, str]:
        return {"rail": self._rails.get(kind_of(dependency), OTHER), "dependency": dependency_label(dependency)}
