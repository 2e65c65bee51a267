"""The search for rings, a case for each, and the one action that stops it."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, Self

import msgspec

from lastro.access.keyring import Keyring
from lastro.cases.model import CASE, CaseKind, Resolution
from lastro.cases.service import close_case, is_open, load_cases, open_case
from lastro.ledger.model import ACCOUNT, AccountStatus
from lastro.ledger.service.accounts import AccountOwner, ChangeStatus
from lastro.ledger.store.tables import ACCOUNTS
from lastro.risk.rings import graph, store
from lastro.risk.rings.graph import Criteria, Edge, Ring
from lastro.risk.rings.store import KNOWN_RINGS, DeviceUsers, KnownRing
from lastro.risk.store import read_now
from lastro.storage.commands import Command, load_inner
from lastro.storage.draft import Draft
from lastro.storage.log import Span, position_before
from lastro.values.errors import Refusal
from lastro.web.context import Bank

RING_CASE = "mule_ring"
_POSITIONS_AT_ONCE = 1_000_000
_ACCOUNTS_AT_ONCE = 200
_STATUS_AFTER = {"limit": AccountStatus.LIMITED, "block": AccountStatus.BLOCKED}


class FoundRing(msgspec.Struct):
    collector: str
    members: list[str]
    amount: int
    case_id: str
    is_new: bool


class _Search(NamedTuple):
    rings: list[Ring]
    devices_of: Mapping[int, list[int]]


async def _search(bank: Bank, criteria: Criteria) -> _Search:
    """Reads up to a fixed position, in short statements."""
    shard, users = bank.shard, DeviceUsers()
    through = await shard.durable_position()
    async with shard.connection() as connection:
        span = Span(await position_before(connection, await read_now(connection) - timedelta(criteria.days)), through)
    for after in range(span.after, through, _POSITIONS_AT_ONCE):
        async with shard.connection() as connection:
            await users.add_used(connection, Span(after, min(through, after + _POSITIONS_AT_ONCE)))
    link: int | None = -(2**63)
    while link is not None:
        async with shard.connection() as connection:
            link = await users.add_registered(connection, link)
    shared = {device: list(some) for device, some in users.items() if 1 < len(some) <= criteria.max_accounts_per_device}
    groups = graph.device_groups(shared.values(), criteria)
    accounts = [account for group in groups for account in group]
    outlets: dict[int, Edge] = {}
    for start in range(0, len(accounts), _ACCOUNTS_AT_ONCE):
        async with shard.connection() as connection:
            outlets |= await store.read_outlets(connection, accounts[start : start + _ACCOUNTS_AT_ONCE], span, criteria)
    candidates, payers = graph.converging(groups, outlets, criteria), {}
    for ring in candidates:
        async with shard.connection() as connection:
            payers[ring.collector] = await store.count_payers(connection, ring.collector, span)
    devices_of: dict[int, list[int]] = {}
    for device, sharers in shared.items():
        for account in sharers:
            devices_of.setdefault(account, []).append(device)
    return _Search(graph.confirmed(candidates, payers, criteria), devices_of)


async def find_rings(bank: Bank, criteria: Criteria) -> list[FoundRing]:
    search = await _search(bank, criteria)
    return [
        await bank.shard.writer.execute(_OpenRingCase(bank.get(Keyring), ring, search.devices_of))
        for ring in search.rings
    ]


def _name(node: int, prefix: str = "outside") -> str:
    return ACCOUNT.format(node) if node > 0 else f"{prefix}_{~node:016x}"


class _OpenRingCase(Command[FoundRing]):
    """A ring gets another case only when it gains a member. That case replaces one that is still open."""

    keyring: Keyring
    ring: Ring
    devices_of: Mapping[int, list[int]]

    @property
    def accounts(self) -> list[int]:
        return [node for node in (*self.ring.members, self.ring.collector) if node > 0]

    @classmethod
    async def load(cls, draft: Draft, commands: Sequence[Self]) -> None:
        await draft.load(KNOWN_RINGS, [command.ring.collector for command in commands])
        known = [draft.get(KNOWN_RINGS, command.ring.collector) for command in commands]
        await load_cases(draft, [one.latest_case for one in known if one])
        await draft.load(ACCOUNTS, [account for command in commands for account in command.accounts])

    def decide(self, draft: Draft) -> FoundRing:
        ring, known = self.ring, draft.get(KNOWN_RINGS, self.ring.collector)
        named = set(msgspec.json.decode(known.members)) if known else set()
        amount = sum(edge.amount for edge in ring.edges if edge.destination == ring.collector)
        is_new = not named.issuperset(ring.members)
        if known is None or is_new:
            if known and is_open(draft, known.latest_case):
                close_case(draft, known.latest_case, "superseded")
            evidence = {"collector": _name(ring.collector), "amount": amount, "graph": self._graph(draft)}
            case = open_case(draft, self.keyring, RING_CASE, subject=_name(self.accounts[-1]), evidence=evidence)
            known = KnownRing(ring.collector, case, msgspec.json.encode(sorted(named.union(ring.members))).decode())
            draft.put(KNOWN_RINGS, known)
        members = [_name(member) for member in ring.members]
        return FoundRing(_name(ring.collector), members, amount, CASE.format(known.latest_case), is_new)

    def _graph(self, draft: Draft) -> dict[str, list[dict[str, object]]]:
        ring = self.ring
        uses = [(account, device) for account in self.accounts for device in self.devices_of.get(account, ())]
        nodes: list[dict[str, object]] = [
            {
                "id": _name(node),
                "type": "account" if node > 0 else "outside",
                "role": "collector" if node == ring.collector else "member",
                "owner": draft.find(ACCOUNTS, node).owner if node > 0 else None,
            }
            for node in (*ring.members, ring.collector)
        ]
        nodes += [{"id": _name(device, "device"), "type": "device"} for device in sorted({use[1] for use in uses})]
        edges: list[dict[str, object]] = [
            {"type": "money", "from": _name(source), "to": _name(destination), "amount": amount, "transfers": transfers}
            for source, destination, amount, transfers in ring.edges
        ]
        edges += [{"type": "device", "from": _name(account), "to": _name(device, "device")} for account, device in uses]
        return {"nodes": nodes, "edges": edges}


class _StopRing(Command[None]):
    changes: Sequence[Command[Any]]

    @classmethod
    async def load(cls, draft: Draft, commands: Sequence[Self]) -> None:
        await load_inner(draft, [change for command in commands for change in command.changes])

    def decide(self, draft: Draft) -> None:
        for change in self.changes:
            mark = draft.mark()
            try:
                change.decide(draft)
            except Refusal:  # it is stopped or closed already, which must not spare the others
                draft.rewind(mark)


def _resolve(bank: Bank, resolution: Resolution) -> _StopRing:
    owners = {owner.prefix: owner for owner in bank.extensions(AccountOwner)}
    changes: list[Command[Any]] = []
    for node in resolution.evidence["graph"]["nodes"]:
        if node["type"] == "account" and (status := _STATUS_AFTER.get(resolution.action)):
            # With no reason, since an account's events are public.
            change = ChangeStatus(ACCOUNT.parse(node["id"]), None, status)
            owner = owners.get((node["owner"] or "").partition("_")[0])
            changes.append(owner.change_status(bank, change, node["owner"]) if owner else change)
    return _StopRing(changes)


CASE_KIND = CaseKind(
    RING_CASE,
    actions={
        "limit": "Every account in the graph stops sending, and still receives.",
        "block": "Every account in the graph stops sending and receiving.",
        "dismiss": "Changes nothing. The ring comes back only if it gains a member.",
    },
    resolve=_resolve,
    confidential=True,
)


async def search_routinely(bank: Bank) -> None:
    await find_rings(bank, Criteria())
