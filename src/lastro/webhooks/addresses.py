"""Where a webhook may go. Whoever registers a URL must not reach the bank's own network through it."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import aiohttp

from lastro.flows.outbound import AddressRefused
from lastro.values.errors import InvalidRequest
from lastro.values.settings import Settings
from lastro.web.urls import literal_address, parse_url

# Outside 2000::/3, and in its tunnels, an IPv6 address can stand for any IPv4 one.
_GLOBAL_UNICAST = ip_network("2000::/3")
_SPECIAL = (ip_network("2002::/16"), ip_network("2001::/23"), ip_network("192.0.0.0/24"))


def is_allowed(address: IPv4Address | IPv6Address, settings: Settings, *, encrypted: bool = True) -> bool:
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    if any(address in network for network in settings.webhook_networks):
        return True
    if settings.sandbox and not address.is_link_local:  # where clouds keep their credentials
        return True
    is_public = address.is_global and not address.is_multicast and not any(address in one for one in _SPECIAL)
    return encrypted and is_public and (isinstance(address, IPv4Address) or address in _GLOBAL_UNICAST)


def guarded_sockets(settings: Settings, *, encrypted: bool) -> aiohttp.SocketFactoryType:
    """Judges the address at each connection, since a name can resolve differently than it did at registration."""

    def open_socket(address_info: aiohttp.AddrInfoType) -> socket.socket:
        family, socket_type, protocol, _, address = address_info
        if not is_allowed(ip_address(address[0]), settings, encrypted=encrypted):
            raise AddressRefused
        return socket.socket(family, socket_type, protocol)

    return open_socket


def checked_url(text: str, settings: Settings) -> str:
    url = parse_url(text)
    address = literal_address(url.host)
    if address and not is_allowed(address, settings):
        raise InvalidRequest("`url` is a private address. The server's --webhook-network can allow it.", field="url")
    if url.scheme != "https" and not settings.sandbox and not settings.webhook_networks:
        raise InvalidRequest("`url` must be https.", field="url")
    return str(url)
