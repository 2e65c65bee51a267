"""Scopes, and the parts that Pix requests share."""

from typing import Annotated, Any

from msgspec import Meta

from lastro.ledger.model import ACCOUNT
from lastro.ledger.refusals import AccountNotFound
from lastro.ledger.store.accounts import read_accounts
from lastro.pix.service.holders import Holder, Holders
from lastro.risk.spending import CustomerRequired
from lastro.storage.tables import Logged
from lastro.web.calls import Call

READ = "pix:read"
WRITE = "pix:write"
KEYS_WRITE = "pix:keys"
FRAUD = "pix:fraud"
ADMIN = "pix:admin"
OF_HOLDER = (AccountNotFound, CustomerRequired)

TypedKey = Annotated[str, Meta(max_length=255, description="As people type it.", examples=["(11) 91234-5678"])]
PastedCode = Annotated[str, Meta(max_length=2000, description="As people paste it.")]
Remittance = Annotated[str, Meta(max_length=140, description="The other side sees it.")]


async def holder_of(call: Call, account_id: str) -> Holder:
    number = ACCOUNT.parse(account_id)
    if holder := await call.bank.get(Holders).of(number):
        return holder
    raise CustomerRequired(account_id) if await call.shard.read(read_accounts, number) else AccountNotFound()


async def row_of(call: Call, table: Logged[Any], id: str) -> Any:
    return await call.find(table.by_key, table.kind.parse(id))
