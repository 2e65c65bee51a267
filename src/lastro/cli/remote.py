"""Reaching a running server from the command line."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

from lastro.cli.options import ClientOptions, default_folder
from lastro.storage.folder import DataFolder
from lastro.values.errors import SetupError

Json = dict[str, Any]


class Remote:
    def __init__(self, session: aiohttp.ClientSession, url: str, api_key: str) -> None:
        self.url = url
        self.is_sandbox = api_key.startswith("lastro_sandbox_")
        self._session = session
        self._api_key = api_key

    async def send(self, method: str, path: str, body: object = None, *, key: str | None = None) -> tuple[int, Json]:
        headers = {"Authorization": f"Bearer {self._api_key}"} | ({"Idempotency-Key": key} if key else {})
        async with self._session.request(method, self.url + path, json=body, headers=headers) as response:
            return response.status, await response.json()


@asynccontextmanager
async def reach_server(options: ClientOptions) -> AsyncIterator[Remote]:
    folder = DataFolder(options.data or default_folder(sandbox=True))
    try:
        url = (options.url or folder.server_url.read_text()).strip().rstrip("/")
        api_key = (options.api_key or folder.admin_key.read_text()).strip()
    except OSError as error:
        raise SetupError(
            f"Found no server in {folder.path}. Run scripts/start, or set LASTRO_URL and LASTRO_API_KEY."
        ) from error
    try:
        tls = ssl.create_default_context()
        if options.client_cert:
            tls.load_cert_chain(options.client_cert)
        connector, timeout = aiohttp.TCPConnector(ssl=tls), aiohttp.ClientTimeout(total=120)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
            yield Remote(session, url if "://" in url else f"http://{url}", api_key)
    except (aiohttp.ClientError, OSError) as error:
        raise SetupError(f"No Lastro answered at {url}. Is it running? ({error})") from error
