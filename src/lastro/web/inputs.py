"""Reads bodies, query strings and idempotency keys into typed values, or says which field is wrong."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from lastro.values.errors import InvalidRequest

Parsed = TypeVar("Parsed")

MAX_METADATA_BYTES = 16 * 1024
MAX_METADATA_DEPTH = 16
MAX_METADATA_FILTERS = 10
MAX_KEY_LENGTH = 255

Id = Annotated[str, Meta(max_length=255)]
Name = Annotated[str, Meta(min_length=1, max_length=255)]
Reference = Annotated[str, Meta(min_length=1, max_length=255, description="Your own name for this resource.")]
Description = Annotated[str, Meta(max_length=1000)]
Reason = Annotated[str, Meta(min_length=1, max_length=1000)]
Metadata = Annotated[
    dict[str, Any],
    Meta(description=f"Any JSON object, of at most {MAX_METADATA_BYTES} bytes and {MAX_METADATA_DEPTH} levels."),
]

_KEY = re.compile(rf"[ -~]{{1,{MAX_KEY_LENGTH}}}").fullmatch
_METADATA_FILTER = re.compile(r"metadata\[(.+)]", re.DOTALL).fullmatch
_ERROR_PATH = re.compile(r" - at `\$\.?(.*)`$")
_ERROR_MEMBER = re.compile(r"Object (?:missing required|contains unknown) field `(.*?)`", re.DOTALL)
_UNESCAPED_PLUS = re.compile(r"(?<=:\d\d)(\.\d+)? (?=\d\d:?\d\d$)")


class Body(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    # Defaults are left out of fingerprints, so a new optional field does not disturb stored idempotency keys.
    pass


class Query(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    pass


def decode_body(decoder: msgspec.json.Decoder[Parsed], body: bytes | msgspec.Raw) -> Parsed:
    try:
        return decoder.decode(body or b"{}")
    except msgspec.ValidationError as error:
        raise _invalid(str(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidRequest(f"The body is not valid JSON in UTF-8: {error}") from None
    except RecursionError:
        raise InvalidRequest(f"The body nests too deeply. Metadata may have {MAX_METADATA_DEPTH} levels.") from None


def decode_query(parameters: Mapping[str, str | list[str]], query_type: type[Parsed]) -> Parsed:
    values: dict[str, Any] = {}
    metadata = {}
    for name, value in parameters.items():
        if isinstance(value, list):
            raise InvalidRequest(f"`{name}` was given more than once.", field=name)
        check_text(name, name + value)
        if match := _METADATA_FILTER(name):
            metadata[match[1]] = value
        elif name in ("at", "from", "to"):
            # A `+` in a URL reads as a space, and people paste offsets without escaping it.
            values[name] = _UNESCAPED_PLUS.sub(r"\1+", value)
            if ":" not in value:  # or 20270102 would be taken for seconds since 1970
                raise InvalidRequest(f"`{name}` must be RFC 3339, such as 2027-01-02T00:00:00-03:00.", field=name)
        else:
            values[name] = value
    try:
        return msgspec.convert(values | ({"metadata": metadata} if metadata else {}), query_type, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid(str(error)) from None


def idempotency_key(text: str, *, field: str) -> str:
    """Takes a key bare, or quoted as a structured-field string."""
    key = text.strip(" \t")
    if key[:1] == '"' == key[1:][-1:]:
        key = re.sub(r'\\(["\\])', r"\1", key[1:-1])
    # ASCII alone is spelled the same in a header, a JSON body and a path.
    if not _KEY(key):
        raise InvalidRequest(f"`{field}` must be 1 to {MAX_KEY_LENGTH} printable ASCII characters.", field=field)
    return key


def in_utc(field: str, instant: datetime | None) -> datetime | None:
    try:
        return instant.astimezone(UTC) if instant else None
    except OverflowError:
        raise InvalidRequest(f"`{field}` is outside the years 1 to 9999.", field=field) from None


def check_text(field: str, text: str | None) -> None:
    if text and "\0" in text:
        raise InvalidRequest(f"`{field}` must not contain the NUL character.", field=field)


def check_required_text(field: str, text: str) -> None:
    check_text(field, text)
    if text.isspace():
        raise InvalidRequest(f"`{field}` must not be blank.", field=field)


def check_json(field: str, value: object) -> None:
    """For a field that may hold any JSON."""
    if len(msgspec.json.encode(value)) > MAX_METADATA_BYTES:
        raise InvalidRequest(f"`{field}` must be at most {MAX_METADATA_BYTES} bytes of JSON.", field=field)
    _check_nested(field, value, MAX_METADATA_DEPTH)


def _check_nested(field: str, value: object, levels_left: int) -> None:
    if isinstance(value, str):
        check_text(field, value)
    elif isinstance(value, dict | list):
        if levels_left == 0:
            raise InvalidRequest(f"`{field}` must nest at most {MAX_METADATA_DEPTH} levels deep.", field=field)
        for member in (*value, *value.values()) if isinstance(value, dict) else value:
            _check_nested(field, member, levels_left - 1)


def _invalid(message: str) -> InvalidRequest:
    path, member = _ERROR_PATH.search(message), _ERROR_MEMBER.match(message)
    field = ".".join(match[1] for match in (path, member) if match)[:200]
    cause = _ERROR_PATH.sub("", message)[:300]
    return InvalidRequest(f"`{field}`: {cause}." if field else f"{cause}.", field=field or None)
