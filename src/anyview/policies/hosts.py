"""The hosts by name. Importing this registers them with LeRobot."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_type_hints

import draccus
from draccus import cfgparsing
from draccus.utils import DraccusException
from lerobot.configs import PreTrainedConfig
from yaml import YAMLError

from anyview.encoders.geometries import GeometryConfig
from anyview.errors import AnyviewError, require_choice
from anyview.files import read_json, require_version
from anyview.policies.act.configuration_act import AnyviewACTConfig
from anyview.policies.compact.configuration_compact import CompactConfig
from anyview.policies.config import CHECKPOINT_VERSION, PREFIX, HostConfig
from anyview.policies.diffusion.configuration_diffusion import AnyviewDiffusionConfig
from anyview.policies.flowmatch.configuration_flowmatch import FlowmatchConfig
from anyview.policies.groot.configuration_groot import AnyviewGrootConfig
from anyview.policies.pi05.configuration_pi05 import AnyviewPI05Config
from anyview.policies.smolvla.configuration_smolvla import AnyviewSmolVLAConfig
from anyview.policies.unions import accept_unions
from anyview.policies.weights import CONFIG, find_file

accept_unions()

HOSTS: dict[str, type[HostConfig]] = {
    "compact": CompactConfig,
    "act": AnyviewACTConfig,
    "diffusion": AnyviewDiffusionConfig,
    "smolvla": AnyviewSmolVLAConfig,
    "pi05": AnyviewPI05Config,
    "flowmatch": FlowmatchConfig,
    "groot": AnyviewGrootConfig,
}


def read_config(checkpoint: str | Path, device: str) -> HostConfig:
    """A checkpoint's configuration. That of a stock LeRobot policy comes back as our host with geometry `rgb`."""
    path = find_file(checkpoint, CONFIG)
    stored = read_json(path)
    if (policy := str(stored.get("type")).removeprefix(PREFIX)) not in HOSTS:
        raise AnyviewError(f"{checkpoint} holds a policy of type {policy!r}. anyview knows: {', '.join(HOSTS)}.")
    if stored.get("use_peft"):
        raise AnyviewError(f"{checkpoint} holds a PEFT adapter alone. Run it with lerobot-eval, or train with --lora.")
    require_version(path, stored.get("format_version", CHECKPOINT_VERSION), CHECKPOINT_VERSION)
    try:
        config = PreTrainedConfig.from_pretrained(path.parent, cli_overrides=[f"--device={device}"])
    except (DraccusException, ValueError) as error:
        raise AnyviewError(f"Cannot load the checkpoint's {path}: {error}") from error
    fields = fields_of(config)
    if not isinstance(config, HostConfig):
        fields["geometry"] = GeometryConfig("rgb")
    if "pretrained_backbone_weights" in fields:  # The checkpoint has them; no need to download them again.
        fields["pretrained_backbone_weights"] = None
    return HOSTS[policy](**fields)


def build_config(host: type[HostConfig], fields: Mapping[str, Any], options: Mapping[str, Any]) -> HostConfig:
    """Build a host's configuration.

    `options` are the user's own values for fields. Text is read as LeRobot reads it on its command line.
    """
    types, chosen = get_type_hints(host), {}
    for name, value in options.items():
        require_choice("policy option", name, sorted(field.name for field in dataclasses.fields(host)))
        try:
            chosen[name] = (
                draccus.decode(types[name], cfgparsing.parse_string(value)) if isinstance(value, str) else value
            )
        except (DraccusException, ValueError, TypeError, YAMLError) as error:
            raise AnyviewError(f"Cannot read {value!r} as the option {name}: {error}") from error
    try:
        return host(**{**fields, **chosen})
    except ValueError as error:
        raise AnyviewError(str(error)) from error


def fields_of(config: PreTrainedConfig) -> dict[str, Any]:
    return {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
