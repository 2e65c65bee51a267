"""A statement as CSV: one header row, then one row for each entry."""

import csv
import io
import re
from collections.abc import AsyncIterator, Iterable, Sequence

from lastro.ledger.model import ACCOUNT, TRANSACTION, StatementLine
from lastro.statements.model import PORTUGUESE, Locale, Statement
from lastro.values.clock import SAO_PAULO
from lastro.values.money import decimals_of

_HEADERS = {
    "en": "date time value_date transaction_id type description reference counterparty amount balance_after currency",
    "pt-BR": "data hora data_valor transação tipo descrição referência contraparte valor saldo moeda",
}

# A formula can start a cell, or follow the delimiter of a spreadsheet that is set to the other locale.
_FORMULA = {
    delimiter: re.compile(rf"^(?=[\t\r]|\s*[-=+@])|(?<=[{other}\t\r\n])(?=\"*[-=+@])").sub
    for delimiter, other in (",;", ";,")
}


async def write(
    statement: Statement, pages: AsyncIterator[Sequence[StatementLine]], locale: Locale
) -> AsyncIterator[bytes]:
    decimals, defuse = decimals_of(statement.currency), _FORMULA[locale.delimiter]

    def encoded(rows: Iterable[Sequence[str]]) -> bytes:
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=locale.delimiter).writerows(rows)
        return buffer.getvalue().encode()

    def cells(line: StatementLine) -> Sequence[str]:
        posted_at = line.transaction.created_at.astimezone(SAO_PAULO)
        return (
            locale.day(posted_at),
            posted_at.time().isoformat("seconds"),
            locale.day(line.transaction.value_date),
            TRANSACTION.format(line.transaction.position),
            line.transaction.type,
            defuse("'", line.text.description or ""),
            defuse("'", line.text.reference or ""),
            ACCOUNT.format(line.counterparty) if line.counterparty else "",
            locale.amount(line.entry.amount, decimals),
            locale.amount(line.entry.balance_after, decimals),
            statement.currency,
        )

    # Without a byte-order mark, Excel does not read UTF-8.
    yield ("\ufeff" if locale is PORTUGUESE else "").encode() + encoded([_HEADERS[locale.tag].split()])
    async for page in pages:
        yield encoded(map(cells, page))
