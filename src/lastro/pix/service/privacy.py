"""What Pix holds on a person, and how it is exported and erased."""

from collections.abc import Mapping, Sequence
from typing import Any

from lastro.access.keyring import Keyring, read_sealed
from lastro.access.privacy import NOT_PERSONAL, PSEUDONYMOUS, DestroySealed, Person, PersonalData
from lastro.pix import views
from lastro.pix.store import CLAIMS, COBS, KEYS, PAYER_LOOKUPS, PIXES
from lastro.storage.commands import Command
from lastro.storage.draft import Draft
from lastro.storage.tables import Conditions, Logged
from lastro.web.context import Bank, Job
from lastro.web.pages import every_page

_AT_ONCE = 100
_SEALED = "Exported. Its personal data is sealed under its own data key, which is destroyed when retention ends."
_OWNERS = """
    select owner from data_keys where owner in (
        select details from pix_transfers where account = $1
        union all select number from pix_keys where account = $1
        union all select number from pix_cobs where account = $1
        union all select number from pix_disputes where account = $1)
"""
_EXPIRED_ENVELOPES = f"""
    select number from pix_messages join data_keys on owner = number
    where number < (
        select coalesce(min(number), (select max(number) + 1 from pix_messages)) from (
            select number from pix_messages where created_at > (select log_time()) - make_interval(years => $1 + 1)
            order by number limit 1) recent)
    limit {_AT_ONCE}
"""


class _ForgetPayers(Command[None]):
    owners: Sequence[int]

    def decide(self, draft: Draft) -> None:
        for owner in self.owners:
            draft.delete(PAYER_LOOKUPS, owner)


async def _rows(bank: Bank, table: Logged[Any], account: int) -> list[tuple[Any, dict[str, Any]]]:
    async def fetch(connection: Any, window: Any) -> Any:
        conditions = Conditions()
        conditions.add("account = {}", account)
        return await window.rows(connection, table, conditions)

    rows = await every_page(bank, fetch)
    owners = [getattr(row, "details", row.number) for row in rows]
    async with bank.shard.connection() as connection:
        sealed = await read_sealed(connection, owners)
    return [(row, bank.get(Keyring).unseal(sealed.get(owner))) for row, owner in zip(rows, owners, strict=True)]


async def _export(bank: Bank, person: Person) -> Mapping[str, object]:
    pixes, keys, claims, cobs = [await _rows(bank, table, person.account) for table in (PIXES, KEYS, CLAIMS, COBS)]
    return {
        "pix": [{"pix": views.pix(pix), "details": views.details(sealed)} for pix, sealed in pixes],
        "pix_keys": [views.key(key, sealed.get("key")) for key, sealed in keys],
        "pix_claims": [views.claim(claim) for claim, _ in claims],
        "pix_charges": [{"txid": cob.txid, "status": cob.status, "amount": cob.amount} for cob, _ in cobs],
    }


async def _erase(bank: Bank, person: Person) -> None:
    async with bank.shard.connection() as connection:
        owners = [owner for (owner,) in await connection.fetch(_OWNERS, person.account)]
    for start in range(0, len(owners), _AT_ONCE):
        await bank.shard.writer.execute(_ForgetPayers(owners[start : start + _AT_ONCE]))
        await bank.shard.writer.execute(DestroySealed(owners[start : start + _AT_ONCE]))


async def _destroy_old_envelopes(bank: Bank) -> None:
    """An envelope names up to twenty people, so it goes by its own age."""
    while True:
        async with bank.shard.connection() as connection:
            expired = await connection.fetch(_EXPIRED_ENVELOPES, bank.settings.retention_years)
        if not expired:
            return
        await bank.shard.writer.execute(DestroySealed([number for (number,) in expired]))


JOB = Job(_destroy_old_envelopes, rest_seconds=3600)
PERSONAL_DATA = PersonalData(
    tables={
        **dict.fromkeys(("pix_transfers", "pix_keys", "pix_cobs"), _SEALED),
        **dict.fromkeys(("pix_settings", "pix_top_ups", "pix_merchants"), NOT_PERSONAL),
        "pix_claims": PSEUDONYMOUS,
        "pix_disputes": "Not exported, since it is a suspicion. Its details are destroyed when retention ends.",
        "pix_messages": "Not exported, since an envelope names others. Destroyed a year after the retention period.",
        "pix_key_lookups": "A keyed digest of a Pix key, deleted with the key, and so when the account closes.",
        "pix_payer_lookups": "A keyed digest of a payer's tax id. Deleted when the payee's retention ends.",
        "pix_merchant_webhooks": "Holds only numbers and a time, and goes with its Pix key.",
    },
    export=_export,
    erase_finally=_erase,
)
