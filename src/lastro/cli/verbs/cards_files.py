"""Reads a clearing file. No message quotes a cell, since a shifted column would put a card number there."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from lastro.cards.clearing_model import BANKS_OWN, MOST_RECORDS, RecordType
from lastro.cards.messages import MOST_CARD_AMOUNT
from lastro.cards.vault import luhn_digit
from lastro.cli.spreadsheets import read_rows
from lastro.values.errors import SetupError

Record = dict[str, Any]

_COLUMNS = {
    "record_id": ("recordid", "arn"),
    "type": ("tipo",),
    "amount": ("centavos", "amount_centavos"),
    "currency": ("moeda",),
    "card_token": ("token", "cardtoken"),
    "card_number": ("pan", "cardnumber"),
    "network_id": ("networkid",),
    "rrn": (),
    "trace": ("stan",),
    "final": (),
    "merchant": (),
    "category": ("mcc",),
    "date": ("data",),
}
_TOTAL = "total"
_YES_OR_NO = dict.fromkeys(["yes", "y", "true", "1", "sim", "s", "verdadeiro"], True) | dict.fromkeys(
    ["no", "n", "false", "0", "não", "nao", "falso"], False
)
_REFERENCE = re.compile(r"[A-Za-z0-9_.:-]{1,64}").fullmatch
_ROUNDED = re.compile(r"[0-9][.,][0-9]+E\+[0-9]+", re.IGNORECASE).fullmatch
_DATE = re.compile(r"([0-9]{4}|[0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4}|[0-9]{1,2})(?:[ T]00:00(?::00)?)?").fullmatch


class ClearingFile(NamedTuple):
    records: list[Record]
    day: date | None
    stated_total: int | None

    @property
    def reference(self) -> str:
        """From the contents, so that the same file under another name, or saved again, is still the same file."""
        lines = (f"{one['record_id']} {one['type']} {one['amount']}\n" for one in self.records)
        heading = f"{self.stated_total} {'' if self.records else self.day}\n"
        return hashlib.sha256("".join([heading, *lines]).encode()).hexdigest()[:32]


def read_clearing_file(path: Path, *, encoding: str) -> ClearingFile:
    """Reads it whole before anything is posted."""
    records: list[Record] = []
    day, stated_total = None, None
    for line, row in read_rows(path, _COLUMNS, required=["record_id", "type", "amount"], encoding=encoding):
        try:
            if "date" in row:
                day = _same_day(row["date"], day)
            kind = re.sub(r"[\s-]+", "_", row.get("type", "").lower())
            if kind != _TOTAL:
                records.append(_record(kind, row))
            elif stated_total is None:
                stated_total = _centavos(row.get("amount", ""))
            else:
                raise ValueError("a file has only one `total`")
        except ValueError as error:
            raise SetupError(f"{path}, line {line}: {error}. Nothing was loaded.") from None
    if len(records) > MOST_RECORDS:
        raise SetupError(f"{path} has more than {MOST_RECORDS:,} records. Split it.")
    return ClearingFile(records, day, stated_total)


def _same_day(text: str, so_far: date | None) -> date:
    day = None
    if (match := _DATE(text)) and (len(match[1]) == 4) != (len(match[3]) == 4):
        with suppress(ValueError):
            day = date(*map(int, match.groups()[:: 1 if len(match[1]) == 4 else -1]))
    if day is None:
        raise ValueError("`date` must be written as 2026-03-31, or day first as 31/03/2026")
    if so_far not in (None, day):
        raise ValueError("`date` differs from the lines above, and a file has one settlement day")
    return day


def _centavos(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,15}", text := text.replace("\u2212", "-")):
        raise ValueError("`amount` must be whole centavos, with no separator: R$ 1.234,50 is 123450")
    return int(text)


def _record(kind: str, row: Mapping[str, str]) -> Record:
    if kind not in set(RecordType):
        raise ValueError(f"`type` must be one of: {', '.join([*RecordType, _TOTAL])}")
    record: Record = {"record_id": row.get("record_id", ""), "type": kind, "amount": _centavos(row.get("amount", ""))}
    if not 0 < record["amount"] <= MOST_CARD_AMOUNT:
        raise ValueError("`amount` must be positive, of up to 12 digits. The type says which way the money goes")
    if row.get("currency", "BRL").upper() not in ("BRL", "986"):
        raise ValueError("`currency` must be BRL: give the billing amount")
    record |= {name: row[name] for name in ("network_id", "rrn", "trace", "category") if name in row}
    for name, value in record.items():
        if name != "amount" and (_ROUNDED(value) or not _REFERENCE(value)):
            raise ValueError(f"`{name}` must be 1 to 64 letters, digits or `_.:-`. In a spreadsheet, format it as text")
    if "category" in record:
        if not re.fullmatch(r"[0-9]{1,4}", record["category"]):
            raise ValueError("`category` must be a merchant category code, of 4 digits")
        record["category"] = record["category"].zfill(4)
    if "final" in row:
        if row["final"].lower() not in _YES_OR_NO:
            raise ValueError("`final` must be yes or no")
        record["final"] = _YES_OR_NO[row["final"].lower()]
    if "merchant" in row:
        record["merchant"] = " ".join(row["merchant"].replace("\0", " ").split())[:100]
    return record | _card(RecordType(kind), row, record)


def _card(kind: RecordType, row: Mapping[str, str], record: Record) -> Record:
    if "card_token" in row:
        if not re.fullmatch(r"tok_[0-9a-f]{20}", row["card_token"].lower()):
            raise ValueError("`card_token` must be a card's token, which starts with tok_")
        return {"token": row["card_token"].lower()}
    if "card_number" not in row:
        if kind in BANKS_OWN:
            return {}
        raise ValueError("give `card_token` or `card_number`")
    pan = re.sub(r"[\s.'-]", "", row["card_number"])
    if not re.fullmatch(r"[0-9]{12,19}", pan):
        raise ValueError("`card_number` must have 12 to 19 digits. In a spreadsheet, format it as text")
    if pan.endswith("0") and luhn_digit(pan[:-1]) != "0":
        raise ValueError("`card_number` has lost its last digit, as a spreadsheet's numbers do. Format it as text")
    if any(pan in record.get(name, "") for name in ("record_id", "network_id", "rrn", "trace")):
        raise ValueError("a reference holds the card number, and would be stored in clear")
    return {"pan": pan}
