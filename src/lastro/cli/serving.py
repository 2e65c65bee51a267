"""`lastro serve`."""

import shlex
from pathlib import Path

import uvloop

from lastro.server import serve
from lastro.storage.folder import DataFolder
from lastro.storage.schema import Mode
from lastro.telemetry.logs import configure_logs


def run(data: Path, *, port: int, sandbox: bool, database_url: str | None) -> int:
    folder = DataFolder(data)
    mode = Mode.SANDBOX if sandbox else Mode.LIVE

    def announce(url: str) -> None:
        print(
            f"Lastro is serving {mode} data at {url} (API reference: {url}/docs). In another shell:\n\n"
            f"    export LASTRO_URL={url}\n"
            f"    export LASTRO_API_KEY=$(cat {shlex.quote(str(folder.admin_key))})\n",
            flush=True,
        )

    configure_logs()
    uvloop.run(serve(folder, port=port, mode=mode, database_url=database_url, announce=announce))
    return 0
