"""What the operator chose when starting a process."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    sandbox: bool = False
    webhook_networks: Sequence[IPv4Network | IPv6Network] = ()
    """Private networks to which webhooks may be sent."""
    retention_years: int = 10
    sandbox_folder: Path | None = None
    """Where a sandbox's simulators keep their state."""
