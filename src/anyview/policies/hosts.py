"""The hosts by name. Importing this registers them with LeRobot."""

from typing import Any

from anyview.errors import require_choice
from anyview.policies.compact import configuration_compact
from anyview.policies.host import HostConfig

_HOSTS = {"compact": (configuration_compact.CompactConfig, configuration_compact.SIZES)}


def host_config(policy: str, size: str, **fields: Any) -> HostConfig:
    require_choice("policy", policy, _HOSTS)
    kind, sizes = _HOSTS[policy]
    require_choice("size", size, sizes)
    return kind(**(sizes[size] | fields))
