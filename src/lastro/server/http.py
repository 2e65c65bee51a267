"""Where and how the API listens."""

import asyncio
import errno
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

from granian.constants import HTTPModes, Interfaces, SSLProtocols
from granian.log import LogLevels
from granian.server.embed.asyncio import Server

from lastro.access.gate import ApiGate
from lastro.values.errors import SetupError
from lastro.web.application import create_application
from lastro.web.context import Bank

LOOPBACK = IPv4Address("127.0.0.1")
MAX_CONNECTIONS = 4096
_DRAIN_SECONDS = 15


@dataclass(frozen=True)
class Listener:
    host: IPv4Address | IPv6Address = LOOPBACK
    port: int = 0
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    behind_proxy: bool = False

    @property
    def url(self) -> str:
        host = self._reachable_host
        return f"{'https' if self.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{self.port}"

    def require_safe(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key) or (self.tls_client_ca and not self.tls_cert):
            raise SetupError("TLS needs both --tls-cert and --tls-key.")
        if not (self.host.is_loopback or self.tls_cert or self.behind_proxy):
            raise SetupError(
                f"Serving on {self.host} without TLS would send API keys in clear. "
                "Give --tls-cert and --tls-key, or --behind-proxy if a proxy in front ends TLS."
            )
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            if self.tls_cert:
                context.load_cert_chain(self.tls_cert, self.tls_key, password="")
            if self.tls_client_ca:
                context.load_verify_locations(self.tls_client_ca)
        except OSError as error:
            raise SetupError(f"Cannot use the TLS files, which must be PEM with an unencrypted key: {error}") from error

    def on_free_port(self) -> "Listener":
        """Granian binds with SO_REUSEPORT, so two ledgers on one port would silently share its requests."""
        with socket.socket(self._family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((str(self.host), self.port))
            except OSError as error:
                cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
                raise SetupError(f"Cannot listen on port {self.port} of {self.host}: {cause}.") from error
            return replace(self, port=probe.getsockname()[1])

    def is_listening(self) -> bool:
        with socket.socket(self._family) as probe:
            return probe.connect_ex((self._reachable_host, self.port)) == 0

    @property
    def _family(self) -> socket.AddressFamily:
        return socket.AF_INET if self.host.version == 4 else socket.AF_INET6

    @property
    def _reachable_host(self) -> str:
        return {4: "127.0.0.1", 6: "::1"}[self.host.version] if self.host.is_unspecified else str(self.host)


@asynccontextmanager
async def serving_http(bank: Bank, listener: Listener) -> AsyncIterator[asyncio.Task[None]]:
    server = Server(
        create_application(bank, bank.get(ApiGate)),
        address=str(listener.host),
        port=listener.port,
        interface=Interfaces.ASGINL,
        http=HTTPModes.http1,
        websockets=False,
        backlog=MAX_CONNECTIONS,
        backpressure=MAX_CONNECTIONS,
        log_level=LogLevels.error,
        ssl_cert=listener.tls_cert,
        ssl_key=listener.tls_key,
        ssl_protocol_min=SSLProtocols.tls13,
        ssl_ca=listener.tls_client_ca,
        ssl_client_verify=bool(listener.tls_client_ca),
    )
    task = asyncio.create_task(server.serve())
    try:
        while not task.done() and not listener.is_listening():
            await asyncio.sleep(0.005)
        yield task
    finally:
        server.stop()  # type: ignore[no-untyped-call]
        await asyncio.wait([task], timeout=_DRAIN_SECONDS)
