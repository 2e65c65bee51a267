"""The simulators' clock. Like their other state it is a file, so it outlives a kill."""

import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path


class SimulatedClock:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "clock"

    def now(self) -> datetime:
        ahead_seconds = float(self._path.read_text(encoding="ascii")) if self._path.exists() else 0
        return datetime.now(UTC) + timedelta(seconds=ahead_seconds)

    def set_ahead(self, ahead: timedelta) -> None:
        scratch = self._path.with_name(f"clock-{uuid.uuid4()}")
        scratch.write_text(str(ahead.total_seconds()), encoding="ascii")
        scratch.replace(self._path)
