"""The commands that talk to a real robot or its cameras."""

import gc
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, Suppress, arg

from anyview.cli.commands import FLAT, Command, Result
from anyview.errors import AnyviewError, require_choice, require_range
from anyview.runtime.settings import LiveSettings

LEROBOT_PREFIX = "--robot."
_FOR_EVER = 10**6  # Seconds.
_LOOK_EVERY, _STEADY_LOOKS = 0.1, 10  # Seconds, and how many looks in a row must find every camera back.


@dataclass(frozen=True, kw_only=True)
class WithRobot(Command):
    robot_options: Suppress[tuple[str, ...]] = ()
    """The arguments that begin with `LEROBOT_PREFIX`, which LeRobot parses."""

    def robot_config(self) -> Any:
        import anyview.sim.lerobot_robot  # noqa: F401
        from anyview.runtime.devices import robot_config

        return robot_config(self.robot_options)


@dataclass(frozen=True, kw_only=True)
class Run(WithRobot):
    """Drive a LeRobot robot with a policy, behind the safety layer. Name it with LeRobot's own --robot.* options.

    Example: anyview run runs/pick --robot.type=so101_follower --robot.port=/dev/ttyACM0 ...
    """

    checkpoint: Positional[str]
    """A training run's folder, one checkpoint in it, a model on the hub, or the ws:// address of `anyview serve`."""
    seconds: float | None = None
    """How long to run. By default, until Ctrl-C."""
    task: str = ""
    """The instruction, for a policy that reads one."""
    settings: Annotated[LiveSettings, FLAT]
    end_effector: str | None = None
    """With --robot, the link that counted as the hand in the demonstrations. By default the fingertips."""
    joint_unit: Literal["degrees", "radians", "limits"] | None = None
    """With --robot, the unit of the motors' values, where the robot's configuration does not say."""
    device: str | None = None
    """cpu or cuda. By default, cuda if there is one."""

    def run(self) -> Result:
        from anyview.runtime.devices import connected
        from anyview.runtime.lerobot_robot import CalibratedRobot

        require_range("--seconds", 1 if self.seconds is None else self.seconds, 0.1, _FOR_EVER)
        config = self.robot_config()
        unit = self.joint_unit or ("degrees" if getattr(config, "use_degrees", False) else None)
        model: dict[str, Any] = {"robot": self.settings.robot, "joint_unit": unit, "end_effector": self.end_effector}
        with self._policy() as policy, connected(config) as device:
            robot = CalibratedRobot(device, **(model if self.settings.robot and unit else {}))
            gc.freeze()  # A collection that went through all of torch's objects would take several control steps.
            try:
                return robot.run(policy, self.seconds or _FOR_EVER, self.task) | {"status": policy.status}
            finally:
                gc.unfreeze()

    def summary(self, result: Result) -> str:
        held = f" The arm was held for {result['held_steps']} of them." if result["held_steps"] else ""
        return f"Ran {result['steps']} steps, the longest in {result['longest_step_ms']:.0f} ms.{held}"

    def exit_code(self, result: Result) -> int:
        return int(result["held_steps"] == result["steps"])

    @contextmanager
    def _policy(self) -> Iterator[Any]:
        if self.checkpoint.startswith(("ws://", "wss://")):
            from anyview.serving.client import RemotePolicy

            for name in (
                x for x, value in vars(self.settings).items() if x != "robot" and value != getattr(LiveSettings, x)
            ):
                raise AnyviewError(f"The option {name.replace('_', '-')} is the server's. Give it to `anyview serve`.")
            with RemotePolicy(self.checkpoint, os.environ.get("ANYVIEW_API_KEY")) as remote:
                yield remote
            return
        from anyview.runtime.deployment import Deployment
        from anyview.runtime.live import LivePolicy
        from anyview.runtime.policy import load_policy

        yield LivePolicy(Deployment(load_policy(self.checkpoint, self.device), self.settings))


@dataclass(frozen=True, kw_only=True)
class Align(WithRobot):
    """Say how far and which way each camera is from where it stood in training, until it is back.

    Name the robot with LeRobot's own --robot.* options, or only the cameras with --camera. The arm is never moved.
    It exits 1 if a camera is not back in the end.

    Example: anyview align data/pick --camera front=0
    """

    source: Positional[str]
    """The training dataset's folder, or a checkpoint."""
    camera: Annotated[tuple[str, ...], arg(metavar="NAME=SOURCE")] = ()
    """Without a robot: a camera's name in the dataset, and its number, its device or a picture that it took."""
    picture: Path | None = None
    """A JPEG or PNG file to keep writing, with each live picture over its picture from training."""
    seconds: float | None = None
    """Give up after this long. By default it goes on until every camera is back, or until Ctrl-C."""
    robot: Annotated[Path | None, arg(metavar="NAME|FILE")] = None
    """The robot's name, or its URDF or MJCF file, where the dataset's robot_type does not say."""

    def run(self) -> Result:
        from tqdm import tqdm

        from anyview.runtime.align import Aligner

        require_range("--seconds", 1 if self.seconds is None else self.seconds, 0, _FOR_EVER)
        if self.picture is not None:
            require_choice("--picture suffix", self.picture.suffix.lower(), (".jpg", ".jpeg", ".png"))
        if bool(self.camera) == bool(self.robot_options):
            raise AnyviewError("Give either the robot's --robot.* options, or --camera NAME=SOURCE.")
        config = self.robot_config() if self.robot_options else None
        aligner, steady, said = Aligner(self.source, self.robot, use_arm=config is not None), 0, dict[str, Any]()
        with ExitStack() as stack:
            observe, end = (
                self._open(stack, config, aligner),
                time.monotonic() + (self.seconds or _FOR_EVER * (self.seconds is None)),
            )
            while True:
                due, found = time.monotonic() + _LOOK_EVERY, aligner.update(observation := observe())
                for row, (name, alignment) in enumerate(found.items()):
                    if name not in said:
                        line = tqdm(bar_format="{desc}", position=row, leave=False, file=sys.stderr, disable=None)
                        said[name] = stack.enter_context(line)
                    said[name].set_description_str(f"{name}: {alignment.advice()}")
                if self.picture is not None:
                    _write_picture(self.picture, aligner.overlay(observation, found))
                steady = steady + 1 if all(x.back for x in found.values()) else 0
                if steady == _STEADY_LOOKS or time.monotonic() >= end:
                    return {"back": bool(steady), "cameras": {name: x.describe() for name, x in found.items()}}
                time.sleep(max(due - time.monotonic(), 0))

    def summary(self, result: Result) -> str:
        return "\n".join(f"{name}: {x['advice']}" for name, x in result["cameras"].items())

    def exit_code(self, result: Result) -> int:
        return int(not result["back"])

    def _open(self, stack: ExitStack, config: Any, aligner: Any) -> Callable[[], dict[str, Any]]:
        from anyview.runtime.devices import connected, webcams
        from anyview.runtime.lerobot_robot import CalibratedRobot

        if config is not None:
            return CalibratedRobot(stack.enter_context(connected(config))).observe
        sources = {}
        for pair in self.camera:
            name, named, source = pair.partition("=")
            if not named and len(aligner.targets) == 1:
                name, source = next(iter(aligner.targets)), pair
            require_choice("camera, as in --camera NAME=SOURCE:", name, aligner.targets)
            sources[name] = source
        return stack.enter_context(webcams(sources, {name: x.rgb.shape[:2] for name, x in aligner.targets.items()}))


@dataclass(frozen=True, kw_only=True)
class Realsense(Command):
    """Write a connected RealSense's lenses and unit of depth, which `lerobot-record` does not store, for --calibration.

    Example: anyview realsense --out realsense.json
    """

    out: Path
    """The new JSON file."""
    serial: str | None = None
    """The camera's serial number, if several are connected."""
    size: tuple[int, int] = (480, 640)
    """Height and width in pixels, as in the recording."""
    fps: int = 30
    """As in the recording."""

    def run(self) -> Result:
        from anyview.cameras.realsense import describe_device
        from anyview.files import write_json

        if self.out.exists():
            raise AnyviewError(f"{self.out} exists already. Choose another file.")
        write_json(self.out, document := describe_device(self.serial, self.size, self.fps))
        return document

    def summary(self, result: Result) -> str:
        return f"Wrote {self.out}. Give it to `anyview import` as --calibration CAMERA={self.out}."


def _write_picture(path: Path, rgb: Any) -> None:
    import cv2

    from anyview.files import replacing

    with replacing(path) as draft:
        draft.write_bytes(cv2.imencode(path.suffix, rgb[..., ::-1])[1].tobytes())
