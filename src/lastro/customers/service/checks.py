"""Running a KYC check, and the inputs that settle one: a provider's answer, a posted result, a deadline, a person."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from lastro.access.keyring import Keyring
from lastro.cases.model import CaseKind, Resolution
from lastro.customers import details
from lastro.customers.bureau import Bureau, Verdict
from lastro.customers.model import CHECK, CUSTOMER, Check, CheckKind, CheckNotPending, CheckStatus
from lastro.customers.service.onboarding import OnCustomer
from lastro.customers.service.sanctions import LAST_IMPORT, Screener, load_last_import
from lastro.customers.service.standing import KYC_FLOW, KYC_REVIEW, SUSPICIONS, Standing, load_standing
from lastro.customers.store import CHECKS
from lastro.flows.model import Flow, FlowKind, Outcome, Report
from lastro.storage.commands import Command
from lastro.storage.draft import Draft
from lastro.values.errors import Unavailable
from lastro.values.ids import IdKind
from lastro.web.context import Bank


class Finding(NamedTuple):
    passed: bool
    evidence: Mapping[str, Any]
    lists_seen: int | None = None
    """The last import among the sanctions lists that a pass was screened against."""


class _OnCheck(Command[Check]):
    bank: Bank
    number: int

    kind: ClassVar[IdKind] = CHECK

    @classmethod
    async def load(cls, draft: Draft, commands: Sequence[Self]) -> None:
        await draft.load(CHECKS, [command.number for command in commands])
        await load_standing(draft, [draft.find(CHECKS, command.number).customer for command in commands])
        await load_last_import(draft)

    def standing(self, draft: Draft) -> tuple[Standing, Check]:
        check = draft.find(CHECKS, self.number)
        return Standing(draft, self.bank, check.customer), check


class RecordFinding(_OnCheck):
    finding: Finding
    posted: bool = False
    """Sent in through the API, perhaps long after: it may fail a check that a person had cleared."""

    @property
    def audit_details(self) -> Mapping[str, object]:
        return {"passed": self.finding.passed}

    def decide(self, draft: Draft) -> Check:
        standing, check = self.standing(draft)
        if self.posted and not self.finding.passed and check.status == CheckStatus.SUPERSEDED:
            # New details do not make an old finding untrue.
            check = {one.kind: one for one in standing.checks}.get(check.kind, check)
        is_current = check.status != CheckStatus.SUPERSEDED and not standing.customer.ended_at
        is_unchallenged = check.status in (CheckStatus.PENDING, CheckStatus.PASSED)
        if self.posted and (not is_current or (self.finding.passed and check.status == CheckStatus.FAILED)):
            raise CheckNotPending(CHECK.format(self.number))
        if is_current and self.finding.passed and check.status == CheckStatus.PENDING:
            # A list imported since then would miss this customer: its rescreening may have gone by already.
            if self.finding.lists_seen in (None, draft.get(LAST_IMPORT, None)):
                standing.settle_check(check, CheckStatus.PASSED)
                standing.review()
            elif self.posted:
                raise Unavailable
        elif is_current and not self.finding.passed and (is_unchallenged or self.posted):
            standing.fail_check(check, self.finding.evidence)
        return draft.find(CHECKS, check.number)


class _RecordOverdue(_OnCheck):
    def decide(self, draft: Draft) -> Check:
        standing, check = self.standing(draft)
        if check.status == CheckStatus.PENDING and not check.open_case:
            case = standing.case_for(check, {"no_answer_since": check.created_at})
            standing.settle_check(check, CheckStatus.PENDING, open_case=case)
        return check


class _Resolve(OnCustomer[None]):
    check: int
    approved: bool

    def decide(self, draft: Draft) -> None:
        standing = Standing(draft, self.bank, self.number)
        check = draft.find(CHECKS, self.check)
        standing.settle_check(check, CheckStatus.OVERRIDDEN if self.approved else CheckStatus.FAILED)
        if self.approved:
            standing.review()
        elif not standing.customer.ended_at:
            standing.reject()


async def parties_under(bank: Bank, check: Check) -> list[dict[str, Any]]:
    return details.parties_of(details.latest(await bank.get(Keyring).read(check.customer)))


async def screen_locally(bank: Bank, check: Check, parties: Sequence[Mapping[str, Any]]) -> tuple[Finding, bool]:
    """What the imported lists say of a sanctions check, and whether there are any."""
    if check.kind != CheckKind.SANCTIONS:
        return Finding(True, {}), False
    screening = await bank.get(Screener).screen(parties)
    return Finding(not screening.matches, {"matches": screening.matches}, screening.last_import), screening.has_lists


async def _attempt(bank: Bank, flow: Flow) -> Report:
    """A check passes only if some source was asked, and every source that was asked says so."""
    check = await bank.shard.read(CHECKS.by_key, flow.subject)
    if check is None or check.status != CheckStatus.PENDING:
        return Report(Outcome.REFUSED)
    parties = await parties_under(bank, check)
    finding, has_lists = await screen_locally(bank, check, parties)
    if finding.passed:
        verdict = await bank.get(Bureau).ask(check, parties)
        if isinstance(verdict, Outcome):
            return Report(verdict)
        if verdict is None and not has_lists:
            return Report(Outcome.PENDING)
        if verdict and verdict.result == "failed":
            finding = failure(verdict)
    return Report(Outcome.SUCCEEDED if finding.passed else Outcome.REFUSED, RecordFinding(bank, check.number, finding))


def failure(verdict: Verdict) -> Finding:
    return Finding(False, {"reason": verdict.reason})


def _resolve(bank: Bank, resolution: Resolution) -> _Resolve:
    customer, check = CUSTOMER.parse(resolution.case.subject), CHECK.parse(resolution.evidence["check"])
    return _Resolve(bank, customer, check, approved=resolution.action == "approve")


_ACTIONS = {
    "approve": "Overrides this one check. The customer turns active once no other is failed or pending.",
    "reject": "Rejects the customer. An account that was already in use stays blocked.",
}
CASE_KINDS = [
    CaseKind(KYC_REVIEW, _ACTIONS, _resolve),
    *(CaseKind(name, _ACTIONS, _resolve, confidential=True) for name in SUSPICIONS.values()),
]

FLOW_KIND = FlowKind(
    KYC_FLOW,
    _attempt,
    timeout_seconds=12,
    backoff_seconds=(1, 2, 3, 5, 5, 5, 5, 10, 10, 10, 10, 10, 10, 30, 60, 300),
    on_deadline=lambda bank, flow: _RecordOverdue(bank, flow.subject),
)
