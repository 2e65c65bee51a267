"""BR Codes: the text in a Pix QR code, and in "copia e cola"."""

import re
from binascii import crc_hqx
from contextlib import suppress

import msgspec
from anyascii import anyascii

from lastro.pix.formats.amounts import to_centavos, to_decimal
from lastro.pix.formats.keys import INVISIBLE
from lastro.pix.refusals import InvalidBrCode

MAX_CODE_AMOUNT = 9_999_999_999_99
NO_TXID = "***"

_PIX = "br.gov.bcb.pix"
_LONGEST_FIELD = 99
_LONGEST_NAME = 25
_LONGEST_CITY = 15
_HEADER = re.compile(r"[0-9]{4}").fullmatch
_CHECKSUM = re.compile(r"6304[0-9A-Fa-f]{4}").fullmatch
_TXID = re.compile(r"[A-Za-z0-9]{1,25}").fullmatch
# The BR Code manual's own example has a hyphen. Such a code is read, though the SPI cannot carry its txid.
_READABLE_TXID = re.compile(r"[A-Za-z0-9-]{1,35}").fullmatch


class BrCode(msgspec.Struct, kw_only=True):
    name: str
    city: str
    key: str | None = None
    url: str | None = None
    amount: int | None = None
    txid: str | None = None
    description: str | None = None
    recurrence_url: str | None = None


def checksum(text: str) -> str:
    return f"{crc_hqx(text.encode(errors='replace'), 0xFFFF):04X}"


def _plain(text: str) -> str:
    """Some banks refuse accents."""
    return " ".join("".join(one if one.isprintable() else " " for one in anyascii(text)).split())


def _field(number: int, value: str | None) -> str:
    return f"{number:02}{len(value):02}{value}" if value else ""


def write(code: BrCode) -> str:
    """The name and the city are cut to fit, since a payer is shown the DICT's name."""
    name, city = _plain(code.name)[:_LONGEST_NAME].strip(), _plain(code.city)[:_LONGEST_CITY].strip()
    if not name or not city:
        raise InvalidBrCode("A BR Code needs a name and a city.")
    if code.txid not in (None, NO_TXID) and not _TXID(code.txid or ""):
        raise InvalidBrCode("`txid` must be 1 to 25 letters and digits.")
    payee = _field(0, _PIX) + _field(1, code.key) + _field(25, code.url)
    template = payee + _field(2, _plain(code.description or ""))
    if len(template) > _LONGEST_FIELD:
        room = max(0, _LONGEST_FIELD - len(payee) - 4)
        raise InvalidBrCode(f"The key and the description share a 99-character template, which leaves {room} here.")
    fields = {
        0: "01",
        1: "12" if code.url else None,
        26: template,
        52: "0000",
        53: "986",
        54: to_decimal(code.amount) if code.amount else None,
        58: "BR",
        59: name,
        60: city,
        62: _field(5, code.txid or NO_TXID),
    }
    text = "".join(_field(number, value) for number, value in fields.items()) + "6304"
    return text + checksum(text)


def _split(text: str) -> dict[int, str]:
    fields: dict[int, str] = {}
    while text:
        if not _HEADER(text[:4]) or len(text) < (end := 4 + int(text[2:4])):
            raise InvalidBrCode("A field of the BR Code does not have the length that it states.")
        if int(text[:2]) in fields:
            raise InvalidBrCode(f"The BR Code has field {text[:2]} twice.")
        fields[int(text[:2])], text = text[4:end], text[end:]
    return fields


def _pix_template(fields: dict[int, str], numbers: range) -> dict[int, str] | None:
    """Other schemes' templates may sit beside it."""
    for number, value in fields.items():
        if number in numbers and _field(0, _PIX) in value.lower():
            return _split(value)
    return None


def _interpret(text: str) -> BrCode:
    fields = _split(text)
    payee = _pix_template(fields, range(26, 52))
    if payee is None:
        raise InvalidBrCode("This code has no Pix template: it belongs to another payment scheme.")
    if fields.get(53) != "986" or fields.get(58, "").upper() != "BR" or 59 not in fields or 60 not in fields:
        raise InvalidBrCode("A BR Code needs the currency 986, the country BR, a name and a city.")
    recurrence = _pix_template(fields, range(80, 100)) or {}
    code = BrCode(name=fields[59], city=fields[60], url=payee.get(25), recurrence_url=recurrence.get(25))
    if code.url:  # the amount and the txid are then the payload's
        return code
    code.key, code.description = payee.get(1), payee.get(2)
    if not code.key and not code.recurrence_url:
        raise InvalidBrCode("The BR Code has neither a key nor a URL.")
    try:
        code.amount = to_centavos(fields.get(54) or "0") or None
    except ValueError as error:
        raise InvalidBrCode(f"The BR Code's amount {error}.") from None
    if (code.amount or 0) > MAX_CODE_AMOUNT:
        raise InvalidBrCode("The BR Code's amount is too large.")
    txid = _split(fields.get(62, "")).get(5) or NO_TXID
    if txid != NO_TXID and not _READABLE_TXID(txid):
        raise InvalidBrCode("The BR Code's txid must be letters and digits.")
    code.txid = None if txid == NO_TXID else txid
    return code


def cleaned(pasted: str) -> str:
    """The code itself, once its checksum holds."""
    text = re.sub(r"[\r\n\t]", "", INVISIBLE.sub("", pasted)).strip().strip("\"'`\u201c\u201d").strip()
    if not text.startswith("000201") or "\0" in text:
        raise InvalidBrCode("A BR Code starts with 000201.")
    if not _CHECKSUM(text[-8:]):
        raise InvalidBrCode("The BR Code does not end in its checksum. Was all of it copied?")
    # Pages and chat apps turn spaces into no-break ones.
    text = next((one for one in (text, text.replace("\xa0", " ")) if checksum(one[:-4]) == one[-4:].upper()), "")
    if not text:
        raise InvalidBrCode("The BR Code's checksum (CRC) is wrong: it was changed, or copied badly.")
    return text


def read(pasted: str) -> BrCode:
    text = cleaned(pasted)
    try:
        return _interpret(text)
    except InvalidBrCode:
        with suppress(InvalidBrCode, UnicodeError):  # some writers count bytes, not characters
            fields = msgspec.structs.asdict(_interpret(text.encode().decode("latin-1")))
            texts = {name: one.encode("latin-1").decode() for name, one in fields.items() if isinstance(one, str)}
            return msgspec.convert(fields | texts, BrCode)
        raise
