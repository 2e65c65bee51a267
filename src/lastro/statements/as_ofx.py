"""A statement as OFX 1.02, in Windows-1252, which is what Brazilian banks export and accounting programs expect."""

import html
import re
import unicodedata
from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta

from anyascii import anyascii

from lastro.ledger.model import ACCOUNT, TRANSACTION, StatementLine
from lastro.statements.model import ENGLISH, Statement
from lastro.values.clock import SAO_PAULO
from lastro.values.money import decimals_of

ENCODING = "cp1252"

_HEADER = (
    "OFXHEADER:100\r\nDATA:OFXSGML\r\nVERSION:102\r\nSECURITY:NONE\r\nENCODING:USASCII\r\nCHARSET:1252\r\n"
    "COMPRESSION:NONE\r\nOLDFILEUID:NONE\r\nNEWFILEUID:NONE\r\n\r\n"
)
_SUCCESS = "<STATUS><CODE>0</CODE><SEVERITY>INFO</SEVERITY></STATUS>"
_PRINTABLE = bytes([*range(0x20, 0x7F), *range(0x80, 0x100)]).decode(ENCODING, "ignore")
_NOT_PRINTABLE = re.compile(f"[^{re.escape(_PRINTABLE)}]").sub


def _instant(instant: datetime) -> str:
    local = instant.astimezone(SAO_PAULO)
    hours = (local.utcoffset() or timedelta()) // timedelta(hours=1)
    return f"{local:%Y%m%d%H%M%S}[{hours}:{'BRST' if local.dst() else 'BRT'}]"


def _text(tag: str, text: str | None, most_characters: int) -> str:
    if not text:
        return ""
    spelled = _NOT_PRINTABLE(
        lambda found: anyascii(found[0]) if found[0].isprintable() else " ", unicodedata.normalize("NFC", text)
    )
    spelled = " ".join(spelled.split())[:most_characters].strip()
    return f"<{tag}>{html.escape(spelled, quote=False)}</{tag}>" if spelled else ""


def _transaction(line: StatementLine, decimals: int) -> str:
    row, amount = line.transaction, line.entry.amount
    # Noon, so that a program in another zone shows the same day.
    value_date = f"{row.value_date.isoformat().replace('-', '')}120000[-3:BRT]"
    return (
        f"<STMTTRN><TRNTYPE>{'CREDIT' if amount > 0 else 'DEBIT'}</TRNTYPE>"
        f"<DTPOSTED>{_instant(row.created_at)}</DTPOSTED><DTUSER>{value_date}</DTUSER>"
        f"<TRNAMT>{ENGLISH.amount(amount, decimals)}</TRNAMT>"
        f"<FITID>{TRANSACTION.format(row.position)}-{line.entry.line}</FITID>"
        f"{_text('REFNUM', line.text.reference, 32)}"
        f"{_text('MEMO', line.text.description, 255) or _text('MEMO', row.type, 255)}</STMTTRN>\r\n"
    )


async def write(
    statement: Statement, pages: AsyncIterator[Sequence[StatementLine]], bank_code: str
) -> AsyncIterator[bytes]:
    decimals = decimals_of(statement.currency)
    # ACCTID has room for 22 characters, which is an id without its prefix.
    number = statement.number or ACCOUNT.format(statement.account).partition("_")[2]
    yield (
        f"{_HEADER}<OFX>\r\n<SIGNONMSGSRSV1><SONRS>{_SUCCESS}<DTSERVER>{_instant(statement.issued_at)}</DTSERVER>"
        "<LANGUAGE>POR</LANGUAGE></SONRS></SIGNONMSGSRSV1>\r\n"
        f"<BANKMSGSRSV1><STMTTRNRS><TRNUID>0</TRNUID>{_SUCCESS}\r\n<STMTRS><CURDEF>{statement.currency}</CURDEF>"
        f"<BANKACCTFROM>{_text('BANKID', bank_code, 9)}{_text('BRANCHID', statement.branch, 22)}"
        f"<ACCTID>{number}</ACCTID><ACCTTYPE>CHECKING</ACCTTYPE></BANKACCTFROM>\r\n"
        f"<BANKTRANLIST><DTSTART>{_instant(statement.starts_at)}</DTSTART>"
        f"<DTEND>{_instant(statement.ends_at)}</DTEND>\r\n"
    ).encode(ENCODING)
    async for page in pages:
        yield "".join([_transaction(line, decimals) for line in page]).encode(ENCODING)
    yield (
        f"</BANKTRANLIST>\r\n<LEDGERBAL><BALAMT>{ENGLISH.amount(statement.closing, decimals)}</BALAMT>"
        f"<DTASOF>{_instant(statement.ends_at)}</DTASOF></LEDGERBAL>\r\n"
        "</STMTRS></STMTTRNRS></BANKMSGSRSV1>\r\n</OFX>\r\n"
    ).encode(ENCODING)
