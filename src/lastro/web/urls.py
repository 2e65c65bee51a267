"""URLs that users give for Lastro to call."""

from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Annotated

from msgspec import Meta
from yarl import URL

from lastro.values.errors import InvalidRequest

Url = Annotated[str, Meta(min_length=1, max_length=2000, examples=["https://example.com/hooks/lastro"])]


def parse_url(text: str, *, field: str = "url") -> URL:
    with suppress(ValueError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and url.port and text.strip().isprintable():
            return url
    raise InvalidRequest(f"`{field}` must be a full http or https URL.", field=field)


def literal_address(host: str | None) -> IPv4Address | IPv6Address | None:
    """The address that a host names without asking DNS, if any."""
    with suppress(ValueError):
        return ip_address("127.0.0.1" if (host or "").rstrip(".").rpartition(".")[2] == "localhost" else host or "")
    return None


def is_loopback(host: str | None) -> bool:
    address = literal_address(host)
    return bool(address and address.is_loopback)
