"""Compile and load all that tracking a webcam needs, so that the first control steps do not take seconds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from anyview.calibration.live.fingers import SlipTracker
from anyview.episode import keys
from anyview.episode.observation import Field
from anyview.geometry.placement import rigid
from anyview.runtime.colour_restore import ColourRestorer
from anyview.runtime.policy import Policy
from anyview.runtime.supervisor import Rig, Supervisor


def warm_up(policy: Policy, rig: Rig, fields: Mapping[str, Field]) -> None:
    """Run the whole path once on noise. That needs a rig that asks for no more than pictures and a state."""
    rng, observation = np.random.default_rng(0), dict[str, Any]()
    for key, field in fields.items():
        if field.kind == "colour":
            observation[key] = rng.integers(256, size=field.shape, dtype=np.uint8)
        elif key in (keys.STATE, keys.JOINT_POSITIONS, keys.TASK):
            observation[key] = "" if key == keys.TASK else np.zeros(field.shape, np.float32)
        elif field.required:
            return
    assert rig.completion is not None
    for name in rig.wrists:
        fingers = rig.completion.rig.fingers[name]
        SlipTracker(fingers).update(observation[keys.rgb(name)], np.full(fingers.joint + 1, fingers.edges[0, 0]))
    for name, view in rig.restored.items():
        if name in rig.by_colour and rig.plane is not None:
            seen = rig.completion.for_another_robot().calibrated([observation | _moved(name, view.base_from_camera)], 1)
            ColourRestorer(view, rig.plane, None).restore(seen[0], name)
    supervisor = Supervisor(replace(rig, background=False, check_cameras=False, strict=False))
    seen = supervisor.see([observation])
    if supervisor.may_drive:
        policy.plan(seen, checked=True)


def _moved(camera: str, base_from_camera: np.ndarray) -> dict[str, np.ndarray]:
    return {keys.extrinsics(camera): base_from_camera @ rigid(None, (0.05, 0, 0))}
