"""What a checkpoint keeps of its demonstrations, so that it can drive an arm safely with nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from anyview.errors import AnyviewError
from anyview.files import read_json, require_version, write_json
from anyview.robots.model import Robot
from anyview.robots.storage import load_saved_robot, save_robot
from anyview.runtime.safety.limits import Limits
from anyview.runtime.safety.outlook import Outlook

ENVELOPE, _ROBOT = "envelope.json", "envelope.robot.safetensors"
ENVELOPE_FILES = ENVELOPE, _ROBOT
_VERSION = 1


@dataclass(frozen=True, eq=False)
class Envelope:
    limits: Limits
    outlooks: Mapping[str, Outlook] = field(default_factory=dict)
    routes: tuple[np.ndarray, ...] = ()
    """The joint positions that some demonstrations went through, each (n joints)."""
    robot: Robot | None = None

    def save(self, folder: Path) -> None:
        """Write `ENVELOPE_FILES` into a folder that is itself put in place once it is whole."""
        if self.robot is not None:
            save_robot(self.robot, folder / _ROBOT)
        document = {
            "format_version": _VERSION,
            "limits": self.limits.as_dict(),
            "cameras": {name: x.as_dict() for name, x in self.outlooks.items()},
            "routes": [x.round(5).tolist() for x in self.routes],
            "robot": self.robot is not None,
        }
        write_json(folder / ENVELOPE, document)

    @classmethod
    def load(cls, folder: Path) -> Envelope:
        fields = read_json(folder / ENVELOPE)
        require_version(folder / ENVELOPE, fields.get("format_version"), _VERSION)
        try:
            return cls(
                Limits.from_dict(fields["limits"]),
                {name: Outlook.from_dict(x) for name, x in fields["cameras"].items()},
                tuple(np.array(x, float) for x in fields["routes"]),
                load_saved_robot(folder / _ROBOT) if fields["robot"] else None,
            )
        except (OSError, AttributeError, KeyError, TypeError, ValueError) as error:
            raise AnyviewError(f"Cannot read {folder / ENVELOPE}: {error!r}") from error
