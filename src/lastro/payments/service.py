"""A payment's state machine: settled or rejected at once, or when its challenge ends."""

from collections.abc import Sequence
from typing import ClassVar, Self

from msgspec.structs import replace

from lastro.ledger.service.holds import CaptureHold, ReleaseHold
from lastro.ledger.service.postings import post
from lastro.ledger.service.states import named_account
from lastro.payments.model import PAYMENT, PAYMENTS, Payment, PaymentStatus
from lastro.risk.spending import Authorise, ChallengeOwner, Reason
from lastro.storage.commands import Command, load_inner
from lastro.storage.draft import Draft
from lastro.storage.texts import Described
from lastro.values.errors import Refusal
from lastro.values.ids import NOWHERE, IdKind

_TRANSACTION_TYPE = "payment"


class Pay(Command[Described[Payment]]):
    authorise: Authorise

    kind: ClassVar[IdKind] = PAYMENT

    @property
    def weight(self) -> int:
        return self.authorise.weight

    @classmethod
    async def load(cls, draft: Draft, commands: Sequence[Self]) -> None:
        await load_inner(draft, [command.authorise for command in commands])

    def decide(self, draft: Draft) -> Described[Payment]:
        spend, number = self.authorise.spend, draft.reserve_number()
        owner, fee = PAYMENT.format(number), spend.fee.amount if spend.fee else 0
        decision = self.authorise.decide_for(draft, owner=owner)
        status, transaction = PaymentStatus.REJECTED if decision.reason else PaymentStatus.CHALLENGED, None
        if decision.approved:
            parts = [(spend.source, -spend.amount - fee), (spend.destination, spend.amount)]
            if spend.fee:
                parts.append((spend.fee.destination, fee))
            legs = [(named_account(draft, account), amount) for account, amount in parts]
            posting = post(draft, legs, transaction_type=_TRANSACTION_TYPE, text=spend.text, owner=owner)
            status, transaction = PaymentStatus.SETTLED, posting.number
        payment = Payment(
            number=number,
            created_at=draft.now,
            source=spend.source,
            destination=spend.destination,
            amount=spend.amount,
            fee=fee,
            fee_destination=spend.fee.destination if spend.fee else None,
            decision=decision.number,
            hold=decision.hold,
            challenge=decision.challenge,
            transaction=transaction,
            version=1,
            score=decision.score,
            status=status,
            reason=decision.reason,
            exceeded_limit=decision.exceeded_limit,
            outcome=decision.outcome,
            signals=decision.signals,
        )
        draft.save(PAYMENTS, payment, status, account=spend.source, text=spend.text)
        return Described(number, payment, spend.text)


class _AfterChallenge(Command[None]):
    number: int
    passed: bool

    def _capture(self, draft: Draft) -> CaptureHold:
        hold = draft.find(PAYMENTS, self.number).hold or NOWHERE
        return CaptureHold(number=hold, owner=PAYMENT.format(self.number), transaction_type=_TRANSACTION_TYPE)

    @classmethod
    async def load(cls, draft: Draft, commands: Sequence[Self]) -> None:
        await draft.load(PAYMENTS, [command.number for command in commands])
        await load_inner(draft, [command._capture(draft) for command in commands])

    def decide(self, draft: Draft) -> None:
        payment = draft.find(PAYMENTS, self.number)
        payment = replace(payment, status=PaymentStatus.REJECTED, version=payment.version + 1)
        if self.passed:
            capture, mark = self._capture(draft), draft.mark()
            try:
                payment = replace(payment, status=PaymentStatus.SETTLED, transaction=capture.decide(draft).number)
            except Refusal as refusal:  # the destination changed while the customer was answering
                draft.rewind(mark)
                ReleaseHold(number=capture.number, owner=capture.owner).decide(draft)
                payment = replace(payment, reason=refusal.code)
        else:
            payment = replace(payment, reason=Reason.CHALLENGE_FAILED)
        draft.save(PAYMENTS, payment, payment.status, account=payment.source)


CHALLENGE_OWNER = ChallengeOwner(PAYMENT.prefix, lambda bank, number, passed: _AfterChallenge(number, passed))
