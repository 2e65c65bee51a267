"""Which provider takes the next attempt, and why the others do not."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import msgspec

from lastro.charges.adapters import ADAPTERS
from lastro.charges.model import Method, Order, Provider


class RouteChoice(msgspec.Struct, gc=False):
    provider: str
    taken: bool
    reason: str


class Need(NamedTuple):
    order: Order
    amount: int
    currency: str
    tried: Collection[str] = ()
    barred: Collection[tuple[str, str]] = ()
    """Providers and tokens that were offered together with one whose decline forbids any retry."""


def _obstacle(provider: Provider, need: Need) -> str | None:
    token = need.order.tokens.get(provider.name)
    if token is None:
        return "no_token"
    method = ADAPTERS[provider.kind].method_of(token)
    obstacles = {
        "disabled": not provider.enabled,
        "already_tried": provider.name in need.tried,
        "never_retry": (provider.name, token) in need.barred and method != Method.PIX,
        "currency_not_supported": need.currency not in provider.currencies.split(),
        "method_not_supported": method not in provider.methods.split(),
        "needs_the_payer": need.order.off_session and method == Method.PIX,
        "amount_out_of_range": not provider.min_amount <= need.amount <= provider.max_amount,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def choose(
    providers: Iterable[Provider], need: Need, circuit_is_open: Callable[[str], bool]
) -> tuple[Provider | None, list[RouteChoice]]:
    """The providers come in order of priority. One whose circuit is open is taken only if no other will do."""
    obstacles = [(provider, _obstacle(provider, need)) for provider in providers]
    compatible = [provider for provider, obstacle in obstacles if not obstacle]
    healthy = [provider for provider in compatible if not circuit_is_open(provider.name)]
    chosen = next(iter(healthy or compatible), None)

    def reason(provider: Provider) -> str:
        if provider is chosen:
            return "first_compatible" if healthy else "last_resort"
        return "lower_priority" if provider in healthy else "circuit_open"

    return chosen, [RouteChoice(one.name, one is chosen, obstacle or reason(one)) for one, obstacle in obstacles]
