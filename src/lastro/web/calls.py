"""What a handler knows of its request, and how it reaches the writer."""

from collections.abc import Mapping
from typing import Protocol

import msgspec

from lastro.storage.commands import Command, Result
from lastro.storage.idempotency import Claim, Replay
from lastro.storage.shared_reads import Lookup, Value
from lastro.values.errors import NotFound
from lastro.web.context import Bank


class Caller(msgspec.Struct, frozen=True):
    client: str
    scopes: frozenset[str]


NOBODY = Caller("", frozenset())


class Authenticator(Protocol):
    def recall(self, authorization: str) -> Caller | None:
        """The caller, if this header was checked a moment ago."""

    async def check(self, authorization: str) -> Caller:
        """The caller, or Unauthorized."""


class Call:
    __slots__ = ("bank", "caller", "claim", "replayed", "shard", "took_effect")

    def __init__(self, bank: Bank, caller: Caller) -> None:
        self.bank = bank
        self.shard = bank.shard
        self.caller = caller
        self.claim: Claim | None = None
        self.replayed = False
        self.took_effect = False

    def claim_for(self, key: str, path: str, fields: Mapping[str, str], body: object) -> Claim:
        """The claim of a request to a route. A batch's items use it to take the keys that they would take alone."""
        return self.shard.claims.claim(self.caller.client, key, (path, fields, body))

    async def run(self, command: Command[Result], *, recall: Lookup[Result]) -> Result:
        """Runs the request's command under its idempotency key. A replay gets the resource as it stands now."""
        command.claim = self.claim
        outcome = await self.shard.writer.run(command)
        if isinstance(outcome, Replay):
            self.replayed = True
            return await self.find(recall, outcome.number)
        self.took_effect = True
        return outcome

    async def find(self, lookup: Lookup[Value], key: object) -> Value:
        found = await self.shard.read(lookup, key)
        if found is None:
            raise NotFound
        return found
