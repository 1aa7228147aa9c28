"""What training recovered of a rig. A run keeps it, and so does each checkpoint."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from anyview.calibration.live.appearance import Appearance
from anyview.calibration.live.fingers import Fingers
from anyview.cameras.calibration import Calibration
from anyview.cameras.storage import as_document, load_calibration, robot_file, save_calibration
from anyview.depth.plane import PlaneDepth
from anyview.depth.registry import make_source
from anyview.depth.source import DepthSource, PosedImage
from anyview.depth.workspace import Workspace
from anyview.episode import keys
from anyview.episode.corrections import with_offsets
from anyview.episode.kinematics import all_hands
from anyview.episode.motion import Motion
from anyview.errors import AnyviewError
from anyview.files import read_json, require_version, write_json
from anyview.robots.mesh import robot_mesh

RIG, CALIBRATION, PICTURES = "rig.json", "calibration.json", "rig.pictures.safetensors"
RIG_FILES = RIG, CALIBRATION, PICTURES, robot_file(Path(CALIBRATION)).name
_VERSION = 1
_COLOURS, _FINGERS = "colours.", "fingers."


@dataclass(frozen=True, eq=False)
class Reference:
    """What a camera showed in one of its calibrated poses."""

    camera: str
    episode: int
    frame: int
    rgb: np.ndarray


@dataclass(frozen=True, eq=False)
class RecoveredRig:
    """All that it takes to turn pictures and the robot's state into what a geometry reads."""

    calibration: Calibration
    dataset: str
    """The digest of the dataset whose episodes the calibration names."""
    posed: tuple[str, ...] = ()
    """The cameras whose lens and pose come from the calibration."""
    estimated: tuple[str, ...] = ()
    """The cameras whose depth is estimated."""
    depth: str | None = None
    """The source of that depth."""
    workspace: Workspace | None = None
    hand: str | None = None
    """The link that holds the end effector whose pose the robot reports. With None, the model gives that pose."""
    references: tuple[Reference, ...] = field(default=(), repr=False)
    """Each camera's latest first."""
    findings: tuple[str, ...] = ()
    """What was found and chosen, in sentences."""
    appearances: Mapping[str, Appearance] = field(default_factory=dict, repr=False)
    """How each fixed camera without depth sees the arm, for tracking it."""
    fingers: Mapping[str, Fingers] = field(default_factory=dict, repr=False)
    """Where each wrist camera shows the fingers."""

    def motion(self, recorded: Mapping[str, np.ndarray]) -> Motion:
        """The true joints and end effector, from arrays with a row a frame under the dataset's keys."""
        calibration, robot = self.calibration, self.calibration.robot
        joint_map, hands = calibration.joint_map, recorded.get(keys.EE_POSE)
        joints = recorded.get(keys.JOINT_POSITIONS) if joint_map is None else joint_map(recorded[keys.STATE])
        if robot is None or joints is None:
            return Motion(hands, joints)
        offsets = None if calibration.joint_offsets is None else calibration.joint_offsets.values
        holder = replace(robot, end_effector=self.hand) if self.hand else robot
        true = with_offsets(Motion(hands if self.hand else None, joints.astype(float)), holder, offsets)
        assert true.joint_positions is not None
        hands = true.base_from_ee if self.hand else robot.base_from_ee(true.joint_positions)
        columns = Motion(hands, true.joint_positions, None, all_hands(true, robot)).columns()
        return Motion.from_columns({key: x.astype(np.float32) for key, x in columns.items()})

    def latency(self, camera: str) -> float:
        """Return a camera's latency in frames. It is never below zero, since a live robot's future is not known."""
        result = self.calibration.cameras.get(camera)
        return 0.0 if result is None or result.latency is None else max(result.latency.value, 0.0)

    def depth_scale(self, camera: str) -> float:
        """The measured depth over the true depth."""
        result = self.calibration.cameras.get(camera)
        return 1.0 if result is None or result.depth_scale is None else result.depth_scale.value

    @property
    def has_hobby_motors(self) -> bool:
        """Whether the state is that of motors which users calibrate. An industrial arm reports radians."""
        joint_map = self.calibration.joint_map
        return joint_map is not None and joint_map.unit != "radians" and self.hand is None

    @property
    def plane(self) -> PlaneDepth | None:
        robot = self.calibration.robot
        return None if robot is None or self.workspace is None else PlaneDepth(robot, self.workspace)

    def depth_source(self, device: str = "cpu") -> DepthSource:
        plane = self.plane
        assert self.depth is not None and plane is not None
        return make_source(self.depth, plane, device)

    def digest(self) -> str:
        """A hash of all that prepared frames depend on."""
        digest = hashlib.sha256(json.dumps([self._document(), as_document(self.calibration)]).encode())
        if self.estimated and self.calibration.robot is not None:
            digest.update(robot_mesh(self.calibration.robot).vertices.tobytes())
        return digest.hexdigest()[:16]

    def save(self, folder: Path) -> None:
        """Write `RIG_FILES` into a folder that is itself put in place once it is whole."""
        save_calibration(self.calibration, folder / CALIBRATION)
        pictures = {str(i): cv2.imencode(".png", x.rgb)[1] for i, x in enumerate(self.references)}
        pictures |= {_COLOURS + name: x.colours for name, x in self.appearances.items()}
        save_file(pictures | {_FINGERS + name: x.edges for name, x in self.fingers.items()}, folder / PICTURES)
        fingers = {name: [x.joint, x.tolerance] for name, x in self.fingers.items()}
        usual = {name: [x.agreement, x.score] for name, x in self.appearances.items()}
        write_json(folder / RIG, self._document() | {"appearances": usual, "fingers": fingers})

    @classmethod
    def load(cls, folder: Path) -> RecoveredRig:
        fields = read_json(folder / RIG)
        require_version(folder / RIG, fields.get("format_version"), _VERSION)
        try:
            calibration, pictures = load_calibration(folder / CALIBRATION), load_file(folder / PICTURES)
            references = tuple(
                Reference(camera, episode, frame, _decoded(pictures[str(i)]))
                for i, (camera, episode, frame) in enumerate(fields["references"])
            )
            workspace = fields["workspace"] and Workspace.from_dict(fields["workspace"])
            names: dict[str, Any] = {name: tuple(fields[name]) for name in ("posed", "estimated", "findings")}
            same = {name: fields[name] for name in ("dataset", "depth", "hand")}
            usual, fingers = fields.get("appearances", {}), fields.get("fingers", {})
            same["fingers"] = {name: Fingers(x[0], x[1], pictures[_FINGERS + name]) for name, x in fingers.items()}
            same["appearances"] = {name: Appearance(pictures[_COLOURS + name], *x) for name, x in usual.items()}
            return cls(calibration, workspace=workspace, references=references, **names, **same)
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise AnyviewError(f"Cannot read the rig that is stored in {folder}: {error!r}") from error

    def _document(self) -> dict[str, Any]:
        same = {name: getattr(self, name) for name in ("dataset", "posed", "estimated", "depth", "hand", "findings")}
        return {
            "format_version": _VERSION,
            **same,
            "workspace": None if self.workspace is None else asdict(self.workspace),
            "references": [[x.camera, x.episode, x.frame] for x in self.references],
        }


def _decoded(png: np.ndarray) -> np.ndarray:
    if (picture := cv2.imdecode(png, cv2.IMREAD_COLOR)) is None:
        raise ValueError("a picture is damaged")
    return picture


def posed_image(observation: Mapping[str, np.ndarray], camera: str, joints: np.ndarray) -> PosedImage:
    """One camera's part of an observation, whose picture shows the robot with these `joints`."""
    intrinsics, pose = (observation[key(camera)].astype(float) for key in (keys.intrinsics, keys.extrinsics))
    return PosedImage(observation[keys.rgb(camera)], intrinsics, pose, joints)
