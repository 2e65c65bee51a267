from datetime import date
from typing import Annotated, Literal

from msgspec import Meta

from lastro.ledger.model import ACCOUNT
from lastro.ledger.routes.common import READ
from lastro.ledger.store.accounts import read_accounts
from lastro.statements import as_csv, as_ofx, as_page, store
from lastro.statements.model import LOCALES
from lastro.values.errors import InvalidRequest
from lastro.web.calls import Call
from lastro.web.inputs import Query
from lastro.web.raw import RawResponse
from lastro.web.routing import Routes

routes = Routes("Files")

_YEARS = range(1970, 3000)


class StatementQuery(Query, kw_only=True):
    format: Literal["csv", "ofx", "html"] = "csv"
    first_day: Annotated[date, Meta(description="In São Paulo. By default, the day the account opened.")] | None = None
    last_day: Annotated[date, Meta(description="In São Paulo, and included. By default, today.")] | None = None
    locale: Annotated[Literal["en", "pt-BR"], Meta(description="`pt-BR` CSV is what Brazilian Excel opens.")] = "en"
    bank_code: Annotated[str, Meta(pattern="^[0-9]{3,9}$", description="OFX's `BANKID`.")] = "000"

    def __post_init__(self) -> None:
        for field, day in (("first_day", self.first_day), ("last_day", self.last_day)):
            if day and day.year not in _YEARS:
                raise InvalidRequest(f"`{field}` must be in the years {_YEARS[0]} to {_YEARS[-1]}.", field=field)
        if self.first_day and self.last_day and self.first_day > self.last_day:
            raise InvalidRequest("`last_day` must not be before `first_day`.", field="last_day")


@routes.get("/v1/accounts/{id}/statement", scope=READ)
async def get_statement(call: Call, id: str, query: StatementQuery) -> RawResponse:
    """The entries posted on these São Paulo days, as a file. It is streamed, and cut off if it cannot be finished."""
    account = await call.find(read_accounts, ACCOUNT.parse(id))
    statement = await store.open_statement(call.shard, account, query.first_day, query.last_day)
    pages, locale = store.pages_of(call.shard, statement), LOCALES[query.locale]
    name = f"{ACCOUNT.format(account.number)}_{statement.first_day}_{statement.last_day}.{query.format}"
    headers = {"cache-control": "no-store", "content-disposition": f'attachment; filename="{name}"'}
    if query.format == "csv":
        return RawResponse(200, "text/csv; charset=utf-8", as_csv.write(statement, pages, locale), headers)
    if query.format == "ofx":
        content_type = "application/x-ofx; charset=windows-1252"
        return RawResponse(200, content_type, as_ofx.write(statement, pages, query.bank_code), headers)
    headers |= {"content-disposition": f'inline; filename="{name}"', "content-security-policy": as_page.CONTENT_POLICY}
    return RawResponse(200, "text/html; charset=utf-8", as_page.write(statement, pages, locale), headers)
