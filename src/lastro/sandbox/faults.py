"""Faults to inject into a simulator. They are files, so they outlive a kill and reach every process on the folder."""

import asyncio
import uuid
from pathlib import Path

from aiohttp import web

_SILENCE_SECONDS = 120


class Faults:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "faults"
        self._folder.mkdir(parents=True, exist_ok=True)

    def set(self, target: str, fault: str) -> None:
        scratch = self._folder.with_name(f"fault-{uuid.uuid4()}")
        scratch.write_text(fault, encoding="ascii")
        scratch.replace(self._folder / target)

    def clear(self) -> None:
        for path in self._folder.iterdir():
            path.unlink(missing_ok=True)

    def current(self, target: str) -> str | None:
        try:
            return (self._folder / target).read_text(encoding="ascii")
        except FileNotFoundError:
            return None

    async def strike(self, target: str) -> str | None:
        """Fails a request that has no effect as the target's fault says. Returns the code of a `reject:CODE` fault."""
        fault = self.current(target)
        if fault is None or fault in ("duplicate", "reorder"):
            return None
        if fault.startswith("delay:"):
            await asyncio.sleep(int(fault.removeprefix("delay:")) / 1000)
            return None
        if fault.startswith("reject:"):
            return fault.removeprefix("reject:")
        if fault in ("lose_request", "lose_response"):
            await asyncio.sleep(_SILENCE_SECONDS)  # the caller gives up first
        raise web.HTTPInternalServerError if fault == "http_500" else web.HTTPServiceUnavailable
