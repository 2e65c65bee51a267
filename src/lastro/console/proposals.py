"""The second operator: one asks, another approves, and only then does the API hear of it."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

from msgspec.structs import replace

from lastro.access.keyring import DATA_KEYS, Keyring
from lastro.console import model
from lastro.console.actions import ACTIONS
from lastro.console.api import Api, Json
from lastro.console.masking import masked
from lastro.console.model import OPERATOR, PROPOSAL, PROPOSAL_LIFE, PROPOSALS, Proposal, ProposalStatus
from lastro.storage.commands import Command
from lastro.storage.draft import Draft
from lastro.values.errors import Problem
from lastro.values.ids import IdKind
from lastro.web.context import Bank

UNFINISHED = "status in ('pending', 'approved')"


class Propose(Command[Proposal]):
    keyring: Keyring
    proposer: int
    action: str
    subject: str
    body: Json
    currency: str

    kind: ClassVar[IdKind] = PROPOSAL

    @property
    def audit_details(self) -> Mapping[str, object]:
        return {"action": self.action, "about": self.subject}

    def decide(self, draft: Draft) -> Proposal:
        proposal = Proposal(draft.next_position, draft.now, self.proposer, self.action, self.subject)
        draft.save(PROPOSALS, proposal, proposal.status)
        self.keyring.create_key(draft, proposal.number)
        self.keyring.seal(draft, proposal.number, {"body": self.body, "currency": self.currency})
        return proposal


class _OnProposal(Command[Proposal]):
    number: int

    kind: ClassVar[IdKind] = PROPOSAL

    @classmethod
    async def load(cls, draft: Draft, commands: Sequence[Self]) -> None:
        await draft.load(PROPOSALS, [command.number for command in commands])
        await draft.load(DATA_KEYS, [command.number for command in commands])

    def move(self, draft: Draft, status: ProposalStatus, **changes: object) -> Proposal:
        proposal = draft.find(PROPOSALS, self.number)
        proposal = replace(proposal, status=status, version=proposal.version + 1, **changes)
        draft.save(PROPOSALS, proposal, status)
        return proposal


class Approve(_OnProposal):
    operator: int

    def decide(self, draft: Draft) -> Proposal:
        proposal = draft.find(PROPOSALS, self.number)
        if proposal.proposer == self.operator:
            raise model.SameOperator
        if proposal.status == ProposalStatus.APPROVED:
            return proposal
        if proposal.status != ProposalStatus.PENDING or draft.now >= proposal.created_at + PROPOSAL_LIFE:
            raise model.ProposalNotPending
        return self.move(draft, ProposalStatus.APPROVED, decider=self.operator)


class End(_OnProposal):
    """What was typed may be personal, and no erasure would look for it here. So only its masked form stays."""

    keyring: Keyring
    body: Json
    status: ProposalStatus
    operator: int | None = None
    result: str | None = None

    def decide(self, draft: Draft) -> Proposal:
        proposal = draft.find(PROPOSALS, self.number)
        has_run = self.status in (ProposalStatus.DONE, ProposalStatus.REFUSED)
        if proposal.status != (ProposalStatus.APPROVED if has_run else ProposalStatus.PENDING):
            if self.status == ProposalStatus.REJECTED:
                raise model.ProposalNotPending
            return proposal
        self.keyring.seal(draft, self.number, {"body": masked(self.body)})
        return self.move(draft, self.status, decider=proposal.decider or self.operator, result=self.result)


async def carry_out(bank: Bank, proposal: Proposal, body: Json) -> None:
    """Runs as its approver, whoever retries it, so that every try has the same idempotency key."""
    action, api = ACTIONS[proposal.action], Api(bank, OPERATOR.format(proposal.decider or 0))
    try:
        fields = action.path_fields(proposal.subject)
        made = await api.send(action.operation, *fields, body=body, key=proposal.id, audited=True)
        status, result = ProposalStatus.DONE, made.get("id")
    except Problem as problem:
        if problem.status not in (400, 404, 422):
            raise
        status, result = ProposalStatus.REFUSED, problem.code
    await bank.shard.writer.run(End(proposal.number, bank.get(Keyring), body, status, result=result))


async def expire_proposals(bank: Bank) -> None:
    keyring = bank.get(Keyring)
    async with bank.shard.connection() as connection:
        condition = f"{UNFINISHED} and status = 'pending' and created_at <= log_time() - $1::interval limit 100"
        overdue = await PROPOSALS.where(connection, condition, PROPOSAL_LIFE)
    for proposal in overdue:
        body = (await keyring.read(proposal.number))["body"]
        await bank.shard.writer.run(End(proposal.number, keyring, body, ProposalStatus.EXPIRED))
