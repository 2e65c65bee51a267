"""What the operator chose when starting a process."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network


@dataclass(frozen=True)
class Settings:
    sandbox: bool = False
    webhook_networks: Sequence[IPv4Network | IPv6Network] = ()
    """Private networks to which webhooks may be sent."""
    retention_years: int = 10
    simulators_url: str | None = None
    """Where this process's simulators listen, in a sandbox."""
