"""The HTTP adapter to KYC providers. docs/customers.md gives the protocol."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from lastro.access.keyring import Keyring
from lastro.customers.model import CHECK, CUSTOMER, Check, CheckKind
from lastro.customers.store import read_active_providers
from lastro.flows.model import Outcome
from lastro.flows.outbound import Outbound, Silence
from lastro.web.context import Bank

LONGEST_TIMEOUT_SECONDS = 10
_SIMULATOR_TIMEOUT_SECONDS = 3


class Verdict(msgspec.Struct):
    result: Literal["passed", "failed", "pending"]
    reason: Annotated[str, Meta(max_length=10_000)] | None = None


class Bureau:
    def __init__(self, bank: Bank) -> None:
        self._bank = bank
        self._outbound = Outbound(bank)

    async def ask(self, check: Check, parties: Sequence[Mapping[str, Any]]) -> Verdict | Outcome | None:
        """A verdict of passed or failed, why there is none yet, or None if no provider is configured."""
        headers = {"Idempotency-Key": CHECK.format(check.number)}
        if provider := await self._bank.shard.read(read_active_providers, check.kind):
            url, timeout_seconds = provider.url, provider.timeout_seconds
            if api_key := (await self._bank.get(Keyring).read(provider.number)).get("api_key"):
                headers["Authorization"] = f"Bearer {api_key}"
        elif simulator := self._bank.simulator_urls.get("bureau"):
            url, timeout_seconds = f"{simulator}/checks", _SIMULATOR_TIMEOUT_SECONDS
        else:
            return None
        withheld = () if check.kind == CheckKind.IDENTITY else ("documents",)
        request = {
            "id": CHECK.format(check.number),
            "kind": check.kind,
            "customer": CUSTOMER.format(check.customer),
            "parties": [{field: value for field, value in party.items() if field not in withheld} for party in parties],
        }
        answer = await self._outbound.post(url, msgspec.json.encode(request), headers, timeout_seconds=timeout_seconds)
        if isinstance(answer, Silence):
            return answer.outcome
        try:
            verdict = msgspec.json.decode(answer.body, type=Verdict) if 200 <= answer.status < 300 else None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            verdict = None
        if verdict is None:
            # A provider that dislikes one request is not down for everyone else.
            return Outcome.FAILED if answer.status in (400, 404, 409, 413, 422) else Outcome.UNKNOWN
        return Outcome.PENDING if verdict.result == "pending" else verdict
