"""Batches of transfers. An item that was not valid arrives as its problem, and keeps its place."""

from collections.abc import Sequence
from typing import Self

from lastro.ledger.model import Posting
from lastro.ledger.refusals import BatchAborted
from lastro.ledger.service.postings import Transfer
from lastro.storage.commands import Command, earlier_answer, load_all, record_refusal, settle
from lastro.storage.draft import Draft
from lastro.storage.idempotency import Replay
from lastro.storage.writer import Priority, Writer
from lastro.values.errors import OutcomeUnknown, Problem, Unavailable

Item = Transfer | Problem
Outcome = Posting | Replay | Problem


async def run_in_order(writer: Writer, items: Sequence[Item]) -> list[Outcome]:
    """Applies each item on its own, a commit's worth at a time. After an outage, no later item overtakes."""
    transfers = [item for item in items if isinstance(item, Transfer)]
    outcomes: list[Outcome] = []
    while len(outcomes) < len(transfers):
        try:
            outcomes += await writer.submit(transfers[len(outcomes) :][: writer.commit_weight], priority=Priority.BULK)
        except Unavailable:
            break
        if isinstance(outcomes[-1], Unavailable | OutcomeUnknown):
            break
    outcomes += [Unavailable()] * (len(transfers) - len(outcomes))
    if outcomes and isinstance(outcomes[0], Unavailable | OutcomeUnknown):
        raise outcomes[0]
    in_order = iter(outcomes)
    return [next(in_order) if isinstance(item, Transfer) else item for item in items]


class AtomicBatch(Command[list[Outcome]]):
    items: Sequence[Item]

    @property
    def weight(self) -> int:
        return len(self.items)

    @classmethod
    async def load(cls, draft: Draft, commands: Sequence[Self]) -> None:
        await load_all(draft, [item for command in commands for item in command.items if isinstance(item, Transfer)])

    def decide(self, draft: Draft) -> list[Outcome]:
        mark = draft.mark()
        outcomes: list[Outcome] = []
        for item in self.items:
            outcome = settle(draft, item) if isinstance(item, Transfer) else item
            # A replayed refusal fails the batch too, or sending a failed batch again would apply the rest of it.
            if isinstance(outcome, Problem):
                draft.rewind(mark)
                return self._abort(draft, len(outcomes), outcome)
            outcomes.append(outcome)
        return outcomes

    def _abort(self, draft: Draft, culprit: int, problem: Problem) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for index, item in enumerate(self.items):
            if isinstance(item, Problem):
                outcomes.append(item)
            elif index == culprit:
                record_refusal(draft, item.claim, problem)
                outcomes.append(problem)
            else:
                outcomes.append(earlier_answer(draft, item.claim) or BatchAborted())
        return outcomes
