"""Account states in a draft."""

from collections.abc import Iterable

from msgspec.structs import replace

from lastro.ledger import refusals
from lastro.ledger.model import ACCOUNT, AccountState, Reserves
from lastro.ledger.store.accounts import ACCOUNT_STATES, read_states
from lastro.ledger.store.tables import RESERVES
from lastro.storage.draft import Draft
from lastro.values.ids import NOWHERE


async def load_states(draft: Draft, numbers: Iterable[int]) -> None:
    states, cached = draft.rows[ACCOUNT_STATES], draft.caches.rows[ACCOUNT_STATES]
    missing: dict[int, None] = {}
    for number in numbers:
        state = cached.get(number)
        # Holds lapse with time alone, which no commit announces, so an account that has any is read afresh.
        if state is None or state.in_holds:
            missing[number] = None
        else:
            states[number] = state
    if missing:
        states.update(missing | await read_states(draft.connection, list(missing), draft.now))


def named_account(draft: Draft, number: int) -> AccountState:
    """An account that a request's body names."""
    state = draft.get(ACCOUNT_STATES, number)
    if state is None:
        raise refusals.AccountNotFound(None if number == NOWHERE else ACCOUNT.format(number))
    return state


def change_reserves(draft: Draft, number: int, *, in_holds: int = 0, lapsed: int = 0, blocked: int = 0) -> None:
    state = named_account(draft, number)
    state = replace(
        state, in_holds=state.in_holds + in_holds, lapsed=state.lapsed + lapsed, blocked=state.blocked + blocked
    )
    draft.remember(ACCOUNT_STATES, number, state)
    draft.put(RESERVES, Reserves(number, state.in_holds, state.blocked))
