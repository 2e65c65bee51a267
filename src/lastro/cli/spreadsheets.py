"""The one reader of CSV, as people and spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime
from functools import lru_cache
from pathlib import Path

from anyascii import anyascii

from lastro.values.clock import banking_day
from lastro.values.errors import SetupError
from lastro.values.money import decimals_of

_DELIMITERS = ";\t,|"
_MOST_ROWS_ABOVE_HEADER = 50

_BARE_AMOUNT = re.compile(r"([0-9]{1,30})(?:([.,])([0-9]{1,2}))?").fullmatch
_AMOUNT_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"(?=.*[0-9])([0-9]{{0,30}}|[1-9][0-9]{{0,2}}(?:[{grouping} '\u2019][0-9]{{3}}){{1,9}})"
        rf"(?:[{mark}]([0-9]{{1,30}}))?"
    ).fullmatch
    for mark, grouping in (",.", ".,")
}
_SCIENTIFIC = re.compile(r"[0-9](?:[.,][0-9]+)?E\+[0-9]+", re.IGNORECASE).fullmatch
_DATE_AND_TIME = re.compile(
    r"(.*?\d),?[ t](\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m| ?z| utc| ?[-+]\d\d(?::?\d\d)?)?)"
).fullmatch
_MONTHS = {
    spelling: number
    for names in (
        "janeiro fevereiro marco abril maio junho julho agosto setembro outubro novembro dezembro",
        "january february march april may june july august september october november december",
    )
    for number, name in enumerate(names.split(), 1)
    for spelling in (name, name[:3])
}
_SPLIT_AMOUNT = re.compile(r"[^,.]*\d,\d{1,2}").fullmatch


class Sheet:
    """A file's table. `columns` gives the other headings that each column may have."""

    def __init__(
        self, path: Path, columns: Mapping[str, Sequence[str]], *, required: Sequence[str], encoding: str
    ) -> None:
        self.path = path
        self._text = _decode(path, encoding)
        self._columns = columns
        self._headings = {heading: name for name, others in columns.items() for heading in (name, *others)}
        self.delimiter, self._header_line, self._header = _find_header(path, self._text, self._headings, required)
        self.ignored_columns = [name for name in self._header if name and name not in columns]
        for name in columns:
            if self._header.count(name) > 1:
                raise SetupError(f"{path}, line {self._header_line}: more than one column is `{name}`.")

    def rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's line number, and its cells that are not empty."""
        header, columns, line = self._header, self._columns, 0
        # Pasted pages repeat the header. One cell rules most rows out, since no known heading starts with a digit.
        probe = header.index("amount") if "amount" in header else 0
        may_split = self.delimiter == "," and header[probe : probe + 2] == ["amount", "description"]
        try:
            for line, cells in _rows(self._text, self.delimiter):
                if line <= self._header_line or not any(cells):
                    continue
                if len(cells) > len(header):
                    if any(cells[len(header) :]):
                        raise SetupError(
                            f"{self.path}, line {line}: more cells than headings. "
                            f"Put quotes around a cell that has a `{self.delimiter}`."
                        )
                elif len(cells) == len(header) and not cells[probe][:1].isdigit() and self._is_header(cells):
                    continue
                if may_split and _SPLIT_AMOUNT(",".join(cells[probe : probe + 2])):
                    raise SetupError(
                        f"{self.path}, line {line}: `{cells[probe]},{cells[probe + 1]}` could be one amount, or an "
                        "amount and a description. Write the amount with a dot and its cents, as in 1234.56."
                    )
                yield line, {name: cell for name, cell in zip(header, cells, strict=False) if cell and name in columns}
        except csv.Error as error:
            raise SetupError(
                f"{self.path}, line {line + 1}: not valid CSV: {error}. Look for a quotation mark that is never closed."
            ) from error

    def _is_header(self, cells: Sequence[str]) -> bool:
        pairs = zip(map(_plain, cells), self._header, strict=True)
        return all(self._headings.get(plain, plain) == name for plain, name in pairs)


def read_rows(
    path: Path, columns: Mapping[str, Sequence[str]], *, required: Sequence[str], encoding: str
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and cells. `columns` gives the other headings that each column may have."""
    return Sheet(path, columns, required=required, encoding=encoding).rows()


class Amounts:
    """Reads one file's amounts, or says in a ValueError why one cannot be trusted."""

    def __init__(self, *, comma_is_decimal: bool = False) -> None:
        self._comma_is_decimal = comma_is_decimal
        self._with_decimal_dot: str | None = None
        self._with_grouping_dot: str | None = None
        self._with_grouping_comma: str | None = None
        self._with_doubtful_comma: str | None = None

    def read(self, text: str, *, currency: str = "BRL") -> int:
        """In minor units, with its sign."""
        sign, number, decimals = 1, text, decimals_of(currency)
        if not (match := _BARE_AMOUNT(text)):
            sign, number = _strip_sign_and_symbol(text, currency)
        whole, mark, fraction = match.groups("") if match else self._split(text, number)
        if self._comma_is_decimal:
            if mark == ".":
                self._with_decimal_dot = text
            if self._with_decimal_dot and self._with_grouping_dot:
                raise ValueError(
                    f"`{self._with_grouping_dot}` could be read two ways, since this file also has "
                    f"`{self._with_decimal_dot}`. Write every amount with a decimal comma"
                )
            if "," in number and mark != ",":
                self._with_grouping_comma = text
            elif mark == "," and len(fraction) == 3 and "." not in number:
                self._with_doubtful_comma = text
            if self._with_grouping_comma and self._with_doubtful_comma:
                raise ValueError(
                    f"`{self._with_doubtful_comma}` could be read two ways, since this file also has "
                    f"`{self._with_grouping_comma}`. Write every amount with a decimal comma"
                )
        if fraction[decimals:].strip("0"):
            raise ValueError(f"`{text}` has more than {decimals} decimals")
        return sign * int(whole + fraction[:decimals].ljust(decimals, "0") or "0")

    def _split(self, text: str, number: str) -> tuple[str, str, str]:
        """The whole part, the decimal mark and the fraction."""
        readings = {}
        for mark, pattern in _AMOUNT_BY_DECIMAL_MARK.items():
            if match := pattern(number):
                readings[mark] = re.sub(r"\D", "", match[1]), mark if match[2] else "", match[2] or ""
        if not readings:
            hint = (
                " The spreadsheet has rounded it: widen the column" if _SCIENTIFIC(number) else " Write it as 1234,56"
            )
            raise ValueError(f"`{text}` is not an amount.{hint}")
        if len(set(readings.values())) > 1:
            if not self._comma_is_decimal:
                whole = re.sub(r"\D", "", number)
                raise ValueError(
                    f"`{text}` could be read two ways: its separator may mark thousands or decimals. "
                    f"For thousands, write {whole}.00"
                )
            if "." in number:
                self._with_grouping_dot = text
        return readings.get(",") or readings["."]


def _strip_sign_and_symbol(text: str, currency: str) -> tuple[int, str]:
    bare = re.sub(r"\s", " ", text).replace("\u2212", "-").upper().replace("R$", "BRL")
    if "BRL" in bare and currency != "BRL":
        raise ValueError(f"`{text}` is in reais, and the account is in {currency}")
    bare = re.sub(rf"^([-+( ]*){currency}|{currency}(?=\)?$)", r"\1", bare, count=1).strip()
    if bare[:1] + bare[-1:] == "()":
        return -1, bare[1:-1].strip()
    if bare.startswith("-") or bare.endswith("-"):
        return -1, (bare[1:] if bare.startswith("-") else bare[:-1]).strip()
    return 1, bare.removeprefix("+").strip()


def is_rounded_number(text: str) -> bool:
    """Whether a spreadsheet has taken a long code for a number, and kept only its first digits."""
    return _SCIENTIFIC(text) is not None


@lru_cache(4096)
def read_date(text: str) -> date:
    """Slashes and dots are day first, unless the year leads. A time with an offset gives its day in São Paulo."""
    plain = " ".join(anyascii(text).lower().split())
    day_part, time_part = match.groups("") if (match := _DATE_AND_TIME(plain)) else (plain, "")
    year, month, day = _date_parts(text, day_part)
    try:
        found = date(year, month, day)
        if re.search(r"(z|utc|[-+]\d\d(:?\d\d)?)$", time_part):
            instant = f"{found}T{time_part.replace('utc', 'z').replace(' ', '').upper()}"
            found = banking_day(datetime.fromisoformat(instant))
    except (ValueError, OverflowError):
        order = ". Dates are day first, as 31/01/2026" if month > 12 else ""
        raise ValueError(f"`{text}` is not on the calendar{order}") from None
    if found.year < 1900:
        raise ValueError(f"`{text}` is before 1900")
    return found


def _date_parts(text: str, plain: str) -> tuple[int, int, int]:
    """The year, the month and the day."""
    if re.fullmatch(r"(19|20)\d{6}", plain):
        return int(plain[:4]), int(plain[4:6]), int(plain[6:])
    parts = [part for part in re.split(r"[-/., ]+", plain) if part not in ("", "de")]
    months = [_MONTHS[part] for part in parts if part in _MONTHS]
    numbers = [part for part in parts if part.isdigit() and len(part) <= 4]
    if len(parts) != 3 or len(months) > 1 or len(months) + len(numbers) != 3:
        hint = "In the spreadsheet, format the column as a date" if plain.isdigit() else "Write it as 31/01/2026"
        raise ValueError(f"`{text}` is not a date. {hint}")
    if len(numbers[0]) == 4:
        return int(numbers[0]), months[0] if months else int(numbers[1]), int(numbers[-1])
    if len(numbers[-1]) != 4:
        raise ValueError(f"`{text}` could be read two ways. Write the year with four digits")
    day, month = int(numbers[0]), months[0] if months else int(numbers[1])
    if not months and not re.search(r"[/.]", plain) and day != month and max(day, month) <= 12:
        raise ValueError(f"`{text}` could be read two ways. Write it day first with slashes, or as 2026-01-31")
    return int(numbers[-1]), month, day


def _decode(path: Path, encoding: str) -> str:
    try:
        return unicodedata.normalize("NFC", path.read_text(encoding=encoding).removeprefix("\ufeff"))
    except UnicodeError as error:
        line = f", line {error.object[: error.start].count(10) + 1}" if isinstance(error, UnicodeDecodeError) else ""
        raise SetupError(
            f"{path}{line}: not {encoding}. Name the file's encoding, as in --encoding windows-1252."
        ) from error
    except (OSError, LookupError) as error:
        raise SetupError(f"Cannot read {path}: {error}") from error


def _rows(text: str, delimiter: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    for cells in reader:
        yield reader.line_num, list(map(str.strip, cells))


def _plain(heading: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", anyascii(heading).lower()).strip("_")


def _find_header(
    path: Path, text: str, headings: Mapping[str, str], required: Sequence[str]
) -> tuple[str, int, list[str]]:
    """The row near the top, and the delimiter, under which the most headings are known."""
    candidates = []
    for delimiter in _DELIMITERS:
        for line, cells in _rows(text[:100_000], delimiter, strict=False):
            if line > _MOST_ROWS_ABOVE_HEADER:
                break
            header = [headings.get(_plain(cell), _plain(cell)) for cell in cells]
            if set(required) <= set(header):
                candidates.append((len(set(header) & set(headings.values())), -line, len(header), delimiter, header))
    if not candidates:
        raise SetupError(f"{path} has no header row with the columns: {', '.join(required)}.")
    _, negated_line, _, delimiter, header = max(candidates, key=lambda candidate: candidate[:3])
    return delimiter, -negated_line, header
