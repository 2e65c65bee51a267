from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from lastro.customers.model import CUSTOMER, CustomerKind
from lastro.customers.store import CUSTOMERS
from lastro.ledger.store.tables import ACCOUNTS
from lastro.risk import model
from lastro.risk.limits import Choice, Usage
from lastro.risk.rules import Tally
from lastro.storage.connections import Connection
from lastro.storage.tables import Logged, Table

# These hold fingerprints, which must be erasable. So their events are written without them.
DECISIONS = Table("risk_decisions", model.Decision, key="number")
LIST_ENTRIES = Table("risk_list_entries", model.ListEntry, key="number")
ACQUAINTANCES = Table("risk_acquaintances", model.Acquaintance, key="link")
PLACES = Table("risk_places", model.Place, key="owner")
DEFINITIONS = Table("risk_definitions", model.Definition, key="number")

CHALLENGES = Logged("challenges", model.Challenge, kind=model.CHALLENGE, resource="challenge")
DEVICES = Logged("risk_devices", model.Device, kind=model.DEVICE, resource="device")
AUTHENTICATORS = Logged("risk_authenticators", model.Authenticator, kind=model.AUTHENTICATOR, resource="totp")
CHOICES = Logged("risk_limits", Choice, kind=model.LIMIT, resource="limit")
RULE_SETS = Logged("risk_rule_sets", model.Rollout, kind=model.RULE_SET, resource="risk_rules")
MODELS = Logged("risk_models", model.Rollout, kind=model.MODEL, resource="risk_model")
LABELS = Logged("risk_labels", model.Label, kind=model.LABEL, resource="risk_label")
LOGGED = (CHALLENGES, DEVICES, AUTHENTICATORS, CHOICES, RULE_SETS, MODELS, LABELS)

_TALLIES = """
    select wanted.account, seconds, tally.* from unnest($1::bigint[]) wanted (account), unnest($2::bigint[]) seconds,
    lateral (
        select count(*) as attempts, coalesce(sum(amount) filter (where reason is null), 0),
            array_agg(counterparty) filter (where new_destination)
        from risk_decisions
        where account = wanted.account and created_at > $3::timestamptz - seconds * interval '1 second'
    ) tally where attempts > 0
"""

# Every period starts on the hour and within a day. A hold that has ended counts for what it captured, less the fee.
_USAGES = """
    select wanted.account, used.* from unnest($1::bigint[]) wanted (account), lateral (
        select date_trunc('hour', d.created_at), rail, to_company, registered_device,
            sum(coalesce(ended.captured, d.amount)), open_hold
        from risk_decisions d left join lateral (
            select greatest(0, captured - fee) as captured, case when status = 'open' then number end as open_hold
            from holds where d.hold is not null and number = d.hold limit 1
        ) ended on true
        where account = wanted.account and d.created_at > $2::timestamptz - interval '25 hours'
          and (approved or d.hold is not null)
        group by 1, 2, 3, 4, 6
    ) used
"""


class Payer(NamedTuple):
    """What never changes about an account's customer."""

    id: str
    number: int
    is_company: bool


async def read_payers(connection: Connection, accounts: list[int]) -> dict[int, Payer]:
    owners = [CUSTOMER.parse(one.owner or "") for one in (await ACCOUNTS.by_key(connection, accounts)).values()]
    customers = (await CUSTOMERS.by_key(connection, owners)).values()
    return {one.account: Payer(one.id, one.number, one.kind == CustomerKind.COMPANY) for one in customers}


async def read_tallies(
    connection: Connection, accounts: list[int], windows: Iterable[int], now: datetime
) -> dict[int, dict[int, Tally]]:
    nothing = dict.fromkeys(windows, Tally())
    tallies = {account: nothing.copy() for account in accounts}
    for account, seconds, attempts, amount, new in await connection.fetch(_TALLIES, accounts, list(nothing), now):
        tallies[account][seconds] = Tally(attempts, int(amount), frozenset(new or ()))
    return tallies


async def read_usages(connection: Connection, accounts: list[int], now: datetime) -> Mapping[int, list[Usage]]:
    usages = defaultdict[int, list[Usage]](list)
    for account, at, rail, to_company, registered, amount, hold in await connection.fetch(_USAGES, accounts, now):
        usages[account].append(Usage(at, rail, to_company, registered, int(amount), hold))
    return usages


async def read_choices(connection: Connection, accounts: list[int]) -> dict[int, dict[str, Choice]]:
    choices: dict[int, dict[str, Choice]] = {account: {} for account in accounts}
    for choice in await CHOICES.where(connection, "account = any($1)", accounts):
        choices[choice.account][choice.name] = choice
    return choices


async def read_authenticators(connection: Connection, customers: list[int]) -> dict[int, model.Authenticator]:
    active = await AUTHENTICATORS.where(connection, "customer = any($1) and status = 'active'", customers)
    return {one.customer: one for one in active}


async def read_now(connection: Connection) -> datetime:
    now: datetime = await connection.fetchval("select log_time()")
    return now
