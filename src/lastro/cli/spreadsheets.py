"""The one reader of CSV, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from anyascii import anyascii

from lastro.values.errors import SetupError

_DELIMITERS = ";\t,|"
_MOST_ROWS_ABOVE_HEADER = 50


def read_rows(
    path: Path, columns: Mapping[str, Sequence[str]], *, required: Sequence[str], encoding: str
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and cells. `columns` gives the other headings that each column may have."""
    text = _decode(path, encoding)
    headings = {heading: name for name, others in columns.items() for heading in (name, *others)}
    delimiter, header_line, header = _find_header(path, text, headings, required)
    for name in columns:
        if header.count(name) > 1:
            raise SetupError(f"{path}, line {header_line}: more than one column is `{name}`.")
    try:
        for line, cells in _rows(text, delimiter):
            if (
                line <= header_line
                or not any(cells)
                or [headings.get(_plain(cell), _plain(cell)) for cell in cells] == header
            ):
                continue
            if any(cells[len(header) :]):
                raise SetupError(
                    f"{path}, line {line}: more cells than headings. Put quotes around a cell that has a `{delimiter}`."
                )
            yield line, {name: cell for name, cell in zip(header, cells, strict=False) if name in columns and cell}
    except csv.Error as error:
        raise SetupError(
            f"{path} is not valid CSV: {error}. Look for a quotation mark that is never closed."
        ) from error


def _decode(path: Path, encoding: str) -> str:
    try:
        return path.read_text(encoding=encoding).removeprefix("\ufeff")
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
        yield reader.line_num, [cell.strip() for cell in cells]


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
