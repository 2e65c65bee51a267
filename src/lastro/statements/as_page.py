"""A statement as one printable page, which loads nothing."""

from collections.abc import AsyncIterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from lastro.ledger.model import ACCOUNT, TRANSACTION, StatementLine
from lastro.statements.model import Locale, Statement
from lastro.values.clock import SAO_PAULO
from lastro.values.money import decimals_of

if TYPE_CHECKING:
    from jinja2 import Template

CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'"

_PORTUGUESE = {
    "Statement": "Extrato",
    "Account": "Conta",
    "Branch and number": "Agência e conta",
    "Period": "Período",
    "Issued": "Emitido em",
    "São Paulo time": "horário de Brasília",
    "Posted": "Lançamento",
    "Value date": "Data-valor",
    "Description": "Descrição",
    "Amount": "Valor",
    "Balance": "Saldo",
    "Opening balance": "Saldo anterior",
    "Closing balance": "Saldo final",
    "Money in": "Entradas",
    "Money out": "Saídas",
}


@cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("lastro.statements", ".")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template("statement.html")


async def write(
    statement: Statement, pages: AsyncIterator[Sequence[StatementLine]], locale: Locale
) -> AsyncIterator[bytes]:
    parts: Any = _template().make_module(
        {
            "statement": statement,
            "account_id": ACCOUNT.format(statement.account),
            "transaction_id": TRANSACTION.format,
            "language": locale.tag,
            "symbol": "R$" if statement.currency == "BRL" else statement.currency,
            "say": _PORTUGUESE.__getitem__ if locale.tag == "pt-BR" else str,
            "amount": partial(locale.amount, decimals=decimals_of(statement.currency), grouped=True),
            "day": locale.day,
            "moment": lambda instant: f"{locale.day(local := instant.astimezone(SAO_PAULO))} {local:%H:%M}",
        }
    )
    money_in = 0
    yield parts.top().encode()
    async for page in pages:
        money_in += sum(line.entry.amount for line in page if line.entry.amount > 0)
        yield parts.rows(page).encode()
    yield parts.bottom(money_in, statement.closing - statement.opening - money_in).encode()
