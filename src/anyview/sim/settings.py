"""What a simulated run is told. Nothing heavy is imported here, so the command line can read it at once."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from tyro.conf import FlagCreatePairsOff

from anyview.episode.actions import ActionSpace
from anyview.errors import AnyviewError, require_choice, require_range

MISSING = "missing"
WorldKind = Literal["plain", "cluttered"]
ArmName = Literal["panda", "so101"]
Hardware = Literal["ideal", "cheap"]


@dataclass(frozen=True, kw_only=True)
class SimSettings:
    """The options that `anyview record` and `anyview eval` share."""

    cameras: str = "fixed"
    """A camera set for each camera, with commas between: fixed, front, wide, side, wrist, or an outside task's own."""
    episodes: int = 100
    """How many episodes."""
    seed: int = 0
    """Seeds the scenes and cameras. Recording and evaluation never share an episode, whatever their seeds."""
    actions: ActionSpace | None = None
    """The action space. By default ee_delta, joint_absolute for the SO-101, or in `eval` the policy's."""
    fixed_scene: bool = False
    """Keep the table and the floor in place, so that they give the camera's pose away."""
    miscalibration: str | None = None
    """Report poses that are wrong by exactly this much: lab:DEG,CM or episode:DEG,CM. With `missing`, report none."""
    bump: str | None = None
    """Knock each fixed camera by DEG,CM early in each episode, and go on reporting the old pose."""
    slip: str | None = None
    """Let the wrist camera slip on its mount by DEG,CM early in each episode."""
    recalibrated: float | None = None
    """Shift each joint's zero by up to this many degrees in each episode, as calibrating the motors again does."""
    lab: int = 0
    """The lab's number, which seeds a per-lab error."""
    labs: int | None = None
    """Take turns among this many labs, numbered from --lab. Each has its own camera placement, look and error."""
    poses: int | None = None
    """Give each fixed camera only this many poses, which --lab seeds, in place of a new one each episode."""
    depth_noise: bool = False
    """Add a stereo camera's noise, holes and flying pixels to the depth."""
    no_depth: FlagCreatePairsOff[bool] = False
    """Give calibrated colour: intrinsics and poses, but no depth."""
    webcam: FlagCreatePairsOff[bool] = False
    """Give colour alone: no depth, intrinsics or poses."""
    arm: ArmName = "panda"
    """`so101` has lift, can and push at half the size, and LeRobot's motor names, units and joint targets at 30 fps."""
    world: WorldKind = "plain"
    """`cluttered` has a patterned table, other objects, a room, shadows, changing light and the arm's real meshes."""
    hardware: Hardware = "ideal"
    """`cheap` has wrong joint zeros, backlash, and late, wide, noisy, compressed pictures. --lab seeds the rig."""

    def __post_init__(self) -> None:
        require_range("--episodes", self.episodes, 1, 10**7)
        require_range("--seed", self.seed, 0, 2**32 - 1)
        require_range("--lab", self.lab, 0)
        require_range("--labs", 1 if self.labs is None else self.labs, 1, 10**4)
        require_range("--poses", 1 if self.poses is None else self.poses, 1, 10**6)
        require_range("--recalibrated", self.recalibrated or 0, 0, 45)
        require_choice("arm", self.arm, get_args(ArmName))
        require_choice("world", self.world, get_args(WorldKind))
        require_choice("hardware", self.hardware, get_args(Hardware))
        if self.depth_noise and not self.gives_depth:
            raise AnyviewError("--no-depth and --webcam give no depth for --depth-noise to spoil. Leave it out.")
        if self.webcam and self.miscalibration not in (None, MISSING):
            raise AnyviewError("--webcam reports no pose for --miscalibration to spoil. Use --no-depth in its place.")

    @property
    def gives_depth(self) -> bool:
        return not (self.no_depth or self.webcam)

    @property
    def gives_intrinsics(self) -> bool:
        return not self.webcam

    @property
    def gives_poses(self) -> bool:
        return not self.webcam and self.miscalibration != MISSING

    def identity(self) -> dict[str, Any]:
        """The settings that name a job. The usual arm, world and hardware are None, as in older jobs."""
        usual = (x for x in ("arm", "world", "hardware") if getattr(self, x) == getattr(SimSettings, x))
        return asdict(self) | dict.fromkeys(usual)

    def lab_of(self, episode: int) -> int:
        return self.lab + episode % (self.labs or 1)
