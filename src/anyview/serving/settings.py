"""What a live policy and its server are told. Nothing heavy is imported here."""

import ipaddress
import os
from dataclasses import dataclass, field

from anyview.errors import AnyviewError, require_range

KEY_VARIABLE = "ANYVIEW_API_KEY"


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    port: int = 8000
    """With 0, any free one."""
    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs an API key."""
    api_key: str | None = field(default=None, repr=False)
    """What clients must send. Other users can read a command line, so prefer the variable ANYVIEW_API_KEY."""
    max_megabytes: float = 32.0
    """The largest request."""
    max_clients: int = 32
    """How many may be connected at once."""

    def __post_init__(self) -> None:
        require_range("--port", self.port, 0, 65535)
        require_range("--max-megabytes", self.max_megabytes, 0.001, 1024)
        require_range("--max-clients", self.max_clients, 1, 4096)
        if not self.key and not _is_loopback(self.host):
            raise AnyviewError(
                f"Other machines can reach --host {self.host!r}, so it needs an API key. Set {KEY_VARIABLE}, or pass "
                "--api-key."
            )

    @property
    def key(self) -> str:
        return (self.api_key or os.environ.get(KEY_VARIABLE, "")).strip()

    @property
    def max_bytes(self) -> int:
        return round(self.max_megabytes * 10**6)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
