"""What a live policy and its server are told. Nothing heavy is imported here."""

import ipaddress
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from anyview.calibration.settings import SourceSettings
from anyview.control.settings import Restoring, Tracking
from anyview.episode.actions import ActionSpace
from anyview.errors import AnyviewError, require_choice, require_range

KEY_VARIABLE = "ANYVIEW_API_KEY"


@dataclass(frozen=True, kw_only=True)
class LiveSettings(SourceSettings, Restoring, Tracking):
    joints: int | None = None
    """How many of the model's joints the robot reports. By default as many as in --dataset, or else all."""
    actions: ActionSpace | None = None
    """The action space, where neither checkpoint nor dataset says. Poses are in the base's axes."""
    gripper: tuple[int, ...] | None = None
    """With --actions, the entries that drive a gripper, from 0. By default those that the dataset names so."""
    max_delay: float | None = None
    """Seconds after which a chunk is stale. By default three times the policy's usual, but from 2 to 10."""
    compile: bool = False
    """On a GPU, make SmolVLA or π0.5 act through a CUDA graph."""

    def __post_init__(self) -> None:
        Tracking.__post_init__(self)
        Restoring.__post_init__(self)
        if self.max_delay is not None:
            require_range("--max-delay", self.max_delay, 0.001)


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


def settings_from[T](kind: type[T], options: Mapping[str, Any], allowed: Collection[str]) -> T:
    """From Python, where a path may be text and one file or name may stand for a list of them."""
    values = dict(options)
    for name, value in options.items():
        require_choice("option", name, allowed)
        if name in ("robot", "dataset", "motors") and value is not None:
            values[name] = Path(value)
        elif name in ("calibration", "trained_camera", "wrist"):
            values[name] = tuple(map(str, [value] if isinstance(value, str | Path) else value))
        elif isinstance(value, list):
            values[name] = tuple(value)
    return kind(**values)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
