"""Labelled spends in a CSV file."""

import gzip
import re
import shutil
import tempfile
import zlib
from datetime import datetime
from pathlib import Path

from anyascii import anyascii

from lastro.cli.spreadsheets import read_rows
from lastro.risk.features import LABEL_DELAY
from lastro.risk.offline.history import Observation
from lastro.values.clock import SAO_PAULO
from lastro.values.errors import SetupError

_COLUMNS = {
    "occurred_at": ("tx_datetime", "datetime", "timestamp", "date", "data", "data_hora", "occurredat"),
    "customer_id": ("customer", "cliente", "customerid"),
    "counterparty_id": ("counterparty", "terminal_id", "merchant_id", "destination", "destino", "counterpartyid"),
    "amount": ("tx_amount", "valor"),
    "amount_cents": ("centavos", "amountcents"),
    "is_fraud": ("tx_fraud", "fraud", "fraude", "isfraud"),
}
_REQUIRED = ("occurred_at", "customer_id", "counterparty_id", "is_fraud")
_TRUTH = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "yes", "y", "sim", "s", "verdadeiro"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "no", "n", "nao", "falso"], False),
}
_DAY_FIRST = re.compile(r"(\d{1,2})[/.-](\d{1,2})[/.-](\d{4})(?:,? (\d{1,2})(:.*))?").fullmatch
# One separator before exactly three digits could be either kind, so it does not match.
_REAIS = re.compile(
    r"(\d{1,13})(?:[.,](\d\d?))?|(\d{1,3}(?:[. ]\d{3}){1,4}),(\d\d?)|(\d{1,3}(?:[, ]\d{3}){1,4})\.(\d\d?)"
).fullmatch


def read_spends(path: Path, encoding: str) -> list[Observation]:
    if path.suffix.lower() != ".gz":
        return _read(path, encoding)
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, path.stem)
        try:
            with gzip.open(path) as packed, plain.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
        except (OSError, EOFError, zlib.error) as error:
            raise SetupError(f"Cannot read {path}: {error}") from error
        return _read(plain, encoding)


def _read(path: Path, encoding: str) -> list[Observation]:
    spends = []
    for line, row in read_rows(path, _COLUMNS, required=_REQUIRED, encoding=encoding):
        try:
            time = _time(row["occurred_at"])
            known_at = time + LABEL_DELAY if _is_fraud(row["is_fraud"]) else None
            payer, counterparty = " ".join(row["customer_id"].split()), " ".join(row["counterparty_id"].split())
            spends.append(Observation(time, payer, counterparty, _centavos(row), known_at))
        except KeyError as missing:
            raise SetupError(f"{path}, line {line}: `{missing.args[0]}` is empty.") from None
        except ValueError as error:
            raise SetupError(f"{path}, line {line}: {error}") from None
    if not spends:
        raise SetupError(f"{path} has no spends.")
    return spends


def _time(text: str) -> int:
    iso = text.replace("/", "-")
    if match := _DAY_FIRST(text):
        day, month, year, hour, rest = match.groups()
        iso = f"{year}-{month:0>2}-{day:0>2}T{hour or '':0>2}{rest or ''}"
    try:
        instant = datetime.fromisoformat(iso)
    except ValueError:
        raise ValueError(f"`occurred_at` must be like 2026-07-25 14:30:00 or 25/07/2026 14:30, not {text!r}.") from None
    if not 1971 <= instant.year <= 9000:
        raise ValueError(f"`occurred_at` has a year that cannot be right: {text!r}.")
    return round(instant.replace(tzinfo=instant.tzinfo or SAO_PAULO).timestamp())


def _is_fraud(text: str) -> bool:
    if (truth := _TRUTH.get(anyascii(text).lower())) is None:
        raise ValueError(f"`is_fraud` must be 1 or 0, not {text!r}.")
    return truth


def _centavos(row: dict[str, str]) -> int:
    if cents := row.get("amount_cents"):
        if not (match := re.fullmatch(r"(\d{1,15})(?:[.,]00?)?", cents)):
            raise ValueError(f"`amount_cents` must be a whole number with no separators, not {cents!r}.")
        return int(match[1])
    if not (match := _REAIS(anyascii(row["amount"]).removeprefix("R$").strip())):
        raise ValueError(f"`amount` must be in reais, like 1234,50 or 1,234.50, not {row['amount']!r}.")
    whole, *fraction = filter(None, match.groups())
    return int(re.sub(r"\D", "", whole) + "".join(fraction).ljust(2, "0"))
