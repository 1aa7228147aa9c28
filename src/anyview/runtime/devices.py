"""Open a LeRobot robot from LeRobot's own command-line options, or plain webcams."""

import argparse
import logging
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import make_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from anyview.episode import keys
from anyview.errors import AnyviewError

log = logging.getLogger(__name__)

_KEEPS_TORQUE = "disable_torque_on_disconnect"


def robot_config(options: Sequence[str]) -> Any:
    """Parse options such as --robot.type=so101_follower, as `lerobot-record` does.

    Unless they say otherwise, the motors go on holding the arm when it is disconnected, so that it does not fall.
    """
    import draccus
    from lerobot import cameras, robots
    from lerobot.utils.import_utils import register_third_party_plugins

    from anyview.policies.unions import accept_unions

    if not any(x.startswith("--robot.type") for x in options):
        raise AnyviewError(
            "Name the robot as for `lerobot-record`, with --robot.type, --robot.port and --robot.cameras."
        )
    for package in (robots, cameras):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            with suppress(ImportError):  # Each registers its type, and some need a driver for that.
                import_module(module.name)
    register_third_party_plugins()
    accept_unions()
    try:
        kind = make_dataclass("Options", [("robot", robots.RobotConfig)])
        parsed: Any = draccus.parse(kind, args=list(options), exit_on_error=False)
    except (argparse.ArgumentError, draccus.utils.DraccusException, ValueError, TypeError) as error:
        raise AnyviewError(f"LeRobot cannot read the --robot options: {error}") from error
    if hasattr(parsed.robot, _KEEPS_TORQUE) and not any(_KEEPS_TORQUE in x for x in options):
        setattr(parsed.robot, _KEEPS_TORQUE, False)
    return parsed.robot


@contextmanager
def connected(config: Any) -> Iterator[Any]:
    """Connect the robot that a LeRobot configuration describes. Its motors must be calibrated already."""
    from lerobot.robots import make_robot_from_config

    try:
        device = make_robot_from_config(config)
        device.connect(calibrate=False)
    except (RuntimeError, ValueError) as error:
        raise AnyviewError(f"Cannot connect the robot: {error}") from error
    try:
        if not device.is_calibrated:
            raise AnyviewError(
                f"The motors do not match the calibration file of --robot.id={config.id}. Give the id that you "
                "recorded with, or run `lerobot-calibrate`."
            )
        yield device
    finally:
        device.disconnect()
        if not getattr(config, _KEEPS_TORQUE, True):
            log.info("The motors still hold the arm. Support it before you switch it off.")


@contextmanager
def webcams(sources: Mapping[str, str], sizes: Mapping[str, tuple[int, int]]) -> Iterator[Callable[[], dict[str, Any]]]:
    """Open each named camera by its number, device or file, and give a function that reads them all.

    A file's last picture is given for ever.
    """
    captures, latest = dict[str, cv2.VideoCapture](), dict[str, np.ndarray]()

    def observe() -> dict[str, Any]:
        for name, capture in captures.items():
            if (picture := capture.read()[1]) is not None:
                latest[keys.rgb(name)] = cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)
            elif keys.rgb(name) not in latest or not Path(sources[name]).is_file():
                raise AnyviewError(
                    f"Camera {name!r} gives no picture from {sources[name]}. Try `lerobot-find-cameras`."
                )
        return dict(latest)

    with ExitStack() as stack:
        for name, source in sources.items():
            captures[name] = capture = cv2.VideoCapture(int(source)) if source.isdecimal() else cv2.VideoCapture(source)
            stack.callback(capture.release)
            if not Path(source).is_file():
                capture.set(cv2.CAP_PROP_FRAME_HEIGHT, sizes[name][0])
                capture.set(cv2.CAP_PROP_FRAME_WIDTH, sizes[name][1])
                capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)
        yield observe
