"""What makes a robosuite environment: its name and options, as robomimic's `env_args` has them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py

from anyview.errors import AnyviewError
from anyview.files import read_json

FILE_SUFFIXES = (".hdf5", ".h5", ".json")
_ROBOSUITE = 1  # robomimic's number for this kind of environment.
_KITCHEN_OPTIONS = {"layout_ids", "style_ids", "layout_and_style_ids", "translucent_robot", "obj_instance_split"}


@dataclass(frozen=True)
class EnvSpec:
    name: str
    options: dict[str, Any] = field(default_factory=dict)
    instruction: str | None = None

    @classmethod
    def read(cls, path: Path) -> EnvSpec:
        """From a file of demonstrations, or from `env_args` saved as JSON."""
        if path.suffix.lower() == ".json":
            return cls.from_attributes({"env_args": json.dumps(read_json(path))}, path)
        try:
            with h5py.File(path, "r", locking=False) as file:
                return cls.from_attributes(file["data"].attrs, path)
        except (OSError, KeyError) as error:
            raise AnyviewError(f"Cannot read {path} as a robomimic file: {error}") from error

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any], path: Path) -> EnvSpec:
        """robomimic and LIBERO write `env_args`. robosuite's own collector writes `env` and `env_info`."""
        try:
            if "env_args" in attributes:
                arguments = json.loads(attributes["env_args"])
                name, options = arguments["env_name"], dict(arguments.get("env_kwargs", {}))
                if arguments.get("type", _ROBOSUITE) != _ROBOSUITE:
                    return cls(name)
            else:
                options = dict(json.loads(attributes["env_info"]))
                name = options.get("env_name") or attributes["env"]
            words = json.loads(attributes.get("problem_info", "{}")).get("language_instruction")
        except (KeyError, ValueError, TypeError) as error:
            raise AnyviewError(f"{path} does not name its environment in `env_args` or `env_info`: {error}") from error
        options.pop("env_name", None)
        if "bddl_file_name" in attributes:
            options.setdefault("bddl_file_name", attributes["bddl_file_name"])
        return cls(str(name), options, words and "".join(words).strip('"'))

    @property
    def rate(self) -> float:
        return self.options.get("control_freq", 20)

    @property
    def is_libero(self) -> bool:
        return "bddl_file_name" in self.options

    @property
    def is_robocasa(self) -> bool:
        return bool(_KITCHEN_OPTIONS & self.options.keys())

    def instruction_for(self, episode: Mapping[str, Any]) -> str:
        """`episode` is robosuite's `ep_meta`, where RoboCasa keeps each episode's own instruction."""
        return episode.get("lang") or self.instruction or ("Lift the red cube." if self.name == "Lift" else self.name)
