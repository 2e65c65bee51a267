"""Which earlier message of the same card a reversal, advice, increment or clearing is about."""

from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple

from lastro.cards.codes import APPROVALS
from lastro.cards.messages import POSTING, REQUESTS, Kind, MessageType, Seen

_BY_NETWORK_ID, _BY_TRACE, _BY_RETRIEVAL, _BY_REUSED_TRACE = 8, 4, 2, 1
_TRACE_LIFE = timedelta(days=1)


class Match(NamedTuple):
    target: Seen | None
    rivals: list[int]
    """The authorisations that fit equally well, when there is no telling which is meant."""


def _agree(one: str | None, other: str | None) -> bool:
    return one is None or other is None or one == other


def names(later: Seen, earlier: Seen) -> bool:
    """Whether it gives the earlier message's trace: as its original data, or else as its own."""
    trace: str | None
    if later.original_trace:
        trace, sent_at, acquirer = later.original_trace, later.original_sent_at, later.original_acquirer
    else:
        trace, sent_at, acquirer = later.trace, later.sent_at, later.acquirer
    # A trace number alone comes round again, so nothing else may contradict it.
    if trace is None or not (
        sent_at or (_agree(later.rrn, earlier.rrn) and _agree(later.network_id, earlier.network_id))
    ):
        return False
    if trace == earlier.trace and _agree(sent_at, earlier.sent_at) and _agree(acquirer, earlier.acquirer):
        return True
    # An advice stands in for the request that it names.
    return (
        earlier.type not in REQUESTS
        and trace == earlier.original_trace
        and _agree(sent_at, earlier.original_sent_at)
        and _agree(acquirer, earlier.original_acquirer)
    )


def _names_another_request(later: Seen, earlier: Seen) -> bool:
    return earlier.type in REQUESTS and later.original_trace not in (None, earlier.trace)


def _undoes_something_else(reversal: Seen, earlier: Seen) -> bool:
    """Increments and completions share their purchase's references, and may not have come yet."""
    if earlier.incremental:
        return True
    if reversal.original_trace and reversal.incremental:
        return True
    if reversal.original_trace and reversal.original_type == MessageType.FINANCIAL_ADVICE != earlier.type:
        return True
    return _names_another_request(reversal, earlier) and reversal.amount != earlier.amount


def _is_another_refund(later: Seen, earlier: Seen) -> bool:
    """A purchase and all its refunds may share their references, so only a message's own trace tells them apart."""
    if later.kind != Kind.REFUND or (later.original_trace or later.trace) == earlier.trace:
        return False
    if later.type == MessageType.REVERSAL:
        return earlier.kind != Kind.REFUND
    if later.type == MessageType.FINANCIAL_ADVICE and earlier.type in POSTING:
        return earlier.type == later.type or earlier.amount != later.amount
    return False


def _reuses_trace(later: Seen, earlier: Seen) -> bool:
    """A reversal with no original data may keep its original's trace and amount, under a new transmission time."""
    return (
        later.type == MessageType.REVERSAL
        and later.original_trace is None
        and (later.trace, later.amount) == (earlier.trace, earlier.amount)
        and abs(later.created_at - earlier.created_at) < _TRACE_LIFE
        and _agree(later.rrn, earlier.rrn)
        and _same_source(later, earlier)
    )


def _same_source(later: Seen, earlier: Seen) -> bool:
    return (
        _agree(later.acquirer, earlier.acquirer)
        and _agree(later.terminal, earlier.terminal)
        and _agree(later.network_id, earlier.network_id)
    )


def closeness(later: Seen, earlier: Seen) -> int:
    """Zero when they have nothing to do with each other. The network's id counts most, then the trace, then the RRN."""
    if later.type != MessageType.REVERSAL and (later.kind == Kind.REFUND) != (earlier.kind == Kind.REFUND):
        return 0
    if _is_another_refund(later, earlier):
        return 0
    by_network_id = later.network_id is not None and later.network_id == earlier.network_id
    by_trace = names(later, earlier)
    by_retrieval = later.rrn is not None and later.rrn == earlier.rrn and _same_source(later, earlier)
    if not by_trace and later.type == MessageType.REVERSAL and _undoes_something_else(later, earlier):
        return 0
    if not by_trace and _names_another_request(later, earlier):
        by_retrieval = False
    score = by_network_id * _BY_NETWORK_ID + by_trace * _BY_TRACE + by_retrieval * _BY_RETRIEVAL
    return score or _reuses_trace(later, earlier) * _BY_REUSED_TRACE


def find_original(later: Seen, related: Iterable[Seen]) -> Match:
    ranked = [
        # A purchase that was declined and then tried again keeps its references, and only the second can be meant.
        ((score, one.kind == later.kind, one.reason in APPROVALS), one)
        for one in related
        if one.belongs_to and one.type != MessageType.REVERSAL and (score := closeness(later, one))
    ]
    if not ranked:
        return Match(None, [])
    best = max(rank for rank, _ in ranked)
    closest = [one for rank, one in ranked if rank == best]
    if len(rivals := {one.belongs_to or 0 for one in closest}) > 1:
        return Match(None, sorted(rivals))
    return Match(min(closest, key=lambda one: (one.type != later.original_type, one.type not in REQUESTS)), [])


def overtakers(late: Seen, related: Iterable[Seen]) -> list[Seen]:
    """The messages that follow this one, and arrived before it."""
    return [
        one
        for one in related
        if one.awaiting
        and closeness(one, late)
        # Taking a new purchase for the late copy of another would approve it with no hold.
        and (one.type == MessageType.REVERSAL or one.amount == late.amount or names(one, late))
    ]
