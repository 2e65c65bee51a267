"""What a handler knows of its request, and how it reaches the writer."""

from collections.abc import Mapping
from typing import Protocol

import msgspec

from lastro.storage.commands import Act, Command, RecordAct, Result
from lastro.storage.idempotency import Claim, Claims, Replay
from lastro.storage.shared_reads import Lookup, Value
from lastro.values.errors import Forbidden, IdempotencyKeyMissing, NotFound, OutcomeUnknown, Unavailable
from lastro.web.context import Bank
from lastro.web.routing import Route

EVERY_SCOPE = "*"
FORCE_SCOPE = "ledger:force"


class Caller(msgspec.Struct, frozen=True):
    client: str
    api_key: str | None
    scopes: frozenset[str]
    rate_limit: int | None

    def has(self, scope: str) -> bool:
        return EVERY_SCOPE in self.scopes or scope in self.scopes


NOBODY = Caller("", None, frozenset(), None)


class Gate(Protocol):
    def recall(self, authorization: str) -> Caller | None:
        """The caller, if this header was checked a moment ago."""

    async def check(self, authorization: str) -> Caller:
        """The caller, or Unauthorized."""

    def admit(self, caller: Caller, route: Route) -> None:
        """Raises unless the caller may use the route now."""


class Call:
    __slots__ = ("bank", "caller", "claim", "replayed", "route", "shard", "status", "took_effect")

    def __init__(self, bank: Bank, route: Route) -> None:
        self.bank = bank
        self.shard = bank.shard
        self.route = route
        self.status = route.status
        self.caller = NOBODY
        self.claim: Claim | None = None
        self.replayed = False
        self.took_effect = False

    @property
    def act(self) -> Act:
        return Act(self.route.handler.__name__, self.caller.client, self.caller.api_key)

    def claim_for(self, key: str, path: str, fields: Mapping[str, str], body: object) -> Claim:
        """The claim of a request to a route. A batch's items use it to take the keys that they would take alone."""
        return self.bank.get(Claims).claim(self.caller.client, key, (path, fields, body))

    def require_power_to_force(self) -> None:
        """For a route that moves money only on some requests, and then by an operator's decision."""
        if not self.caller.has(FORCE_SCOPE):
            raise Forbidden(f"This moves money, so it also needs the scope `{FORCE_SCOPE}`.")
        if self.claim is None:
            raise IdempotencyKeyMissing

    async def run(self, command: Command[Result], *, recall: Lookup[Result]) -> Result:
        """Runs the request's command under its idempotency key. A replay gets the resource as it stands now."""
        command.claim = self.claim
        if self.route.audited:
            command.act = self.act
        outcome = await self.shard.writer.run(command)
        if isinstance(outcome, Replay):
            self.replayed = True
            return await self.find(recall, outcome.number)
        self.took_effect = True
        return outcome

    async def audit(self, subject: str | None, details: Mapping[str, object] | None = None) -> None:
        """Records an act that is not a command. A read of personal data answers only after this."""
        try:
            await self.shard.writer.run(RecordAct(self.act, subject, details))
        except OutcomeUnknown:
            raise Unavailable from None

    async def find(self, lookup: Lookup[Value], key: object) -> Value:
        found = await self.shard.read(lookup, key)
        if found is None:
            raise NotFound
        return found
