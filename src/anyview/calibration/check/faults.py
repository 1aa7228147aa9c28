"""The ways in which depth, intrinsics or the robot's state get stored wrongly, each with its repair."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from anyview.calibration.check.conventions import conversions
from anyview.cameras.lens import rescaled
from anyview.episode.motion import Motion

Change = Callable[[np.ndarray], np.ndarray]
_UNITS = {
    0.001: "is in millimetres, but is taken for metres",
    1000.0: "is in metres, but is taken for millimetres",
    0.01: "is a hundred times too large, as centimetres taken for metres are",
    0.1: "is ten times too large, as units of 0.1 mm taken for millimetres are",
    0.0001: "is in units of 0.1 mm, but is taken for metres",
    10.0: "is ten times too small, as centimetres taken for millimetres are",
    0.25: "is four times too large, as units of 0.25 mm taken for millimetres are",
}
FLIPS: dict[str, Change] = {
    "upside down, with the bottom row first": lambda x: x[:, ::-1],
    "mirrored left to right": lambda x: x[:, :, ::-1],
    "turned by 180°": lambda x: x[:, ::-1, ::-1],
    "transposed": lambda x: x.swapaxes(1, 2),
    "turned by 90° clockwise": lambda x: np.rot90(x, 1, (1, 2)),
    "turned by 90° anticlockwise": lambda x: np.rot90(x, -1, (1, 2)),
}
LONGEST_LAG = 8
_LAGS = (1, 2, 3, 4, 6, LONGEST_LAG)
_CODES, _NEAREST, _FURTHEST, _SHIFT = 4095, 0.01, 10.0, 3.5  # LeRobot's depth video, by default. The last are metres.


@dataclass(frozen=True, eq=False)
class Clip:
    """Some frames of one camera, at full size and as they are stored."""

    rgb: np.ndarray
    depth: np.ndarray
    intrinsics: np.ndarray
    frames: np.ndarray
    motion: Motion
    """Of the whole episode, which `frames` number."""


@dataclass(frozen=True, eq=False)
class Repair:
    kind: str
    cause: str
    apply: Callable[[Clip], Clip]
    fitted: int = 0
    """How many numbers in it were fitted to the data. Each lets it explain more by chance."""


def common_repairs(clip: Clip) -> Iterator[Repair]:
    for factor, words in _UNITS.items():
        if 0.1 < factor * np.median(clip.depth[clip.depth > 0][::17]) < 8:
            yield _on_depth("depth_unit", f"The depth {words}", partial(np.multiply, factor))
    for words, flip in FLIPS.items():
        yield Repair("image_flipped", f"The pictures are {words}", partial(_flipped, flip))
    yield RANGE
    height, width = clip.depth.shape[1:]
    centred = (width / (2 * clip.intrinsics[0, 2] + 1), height / (2 * clip.intrinsics[1, 2] + 1))
    # A resize to a round share is likeliest. Else the principal point says what it was.
    scales = [(x, x) for x in (0.5, 2.0, 0.25, 4.0, 1 / 3, 2 / 3, 1.5, 0.75)] + [centred] * bool(
        abs(np.log(np.abs(centred))).max() > 0.08
    )
    for across, down in scales:
        before = f"{width / across:.0f} by {height / down:.0f}"
        cause = f"The intrinsics are for pictures of about {before}, not {width} by {height}"
        yield _on_intrinsics(cause, rescaled(clip.intrinsics, (1, 1), (down, across)))
    (fx, _, cx), (_, fy, cy), _ = clip.intrinsics
    yield _on_intrinsics("The intrinsics have x and y swapped", np.array([[fy, 0, cy], [0, fx, cx], [0, 0, 1]]))
    yield _on_intrinsics("The intrinsics are transposed", clip.intrinsics.T)


def decodings(clip: Clip) -> Iterator[Repair]:
    """Decode LeRobot's depth codes. They are nearly proportional to the depth, so they would pass for a scale."""
    sample = clip.depth[clip.depth > 0][::17].astype(float)
    cause = "The depth is not in metres: it is the 12-bit codes of LeRobot's depth video, which must be decoded"
    for unit in (1, 1000, _CODES):
        if len(codes := sample * unit) and codes.max() < _CODES + 0.5 and np.abs(codes - codes.round()).max() < 0.01:
            yield _on_depth("depth_meaning", cause, partial(_decoded, unit))


def _decoded(unit: int, stored: np.ndarray) -> np.ndarray:
    return (_NEAREST + _SHIFT) * ((_FURTHEST + _SHIFT) / (_NEAREST + _SHIFT)) ** (stored * unit / _CODES) - _SHIFT


def sign_repairs(motion: Motion) -> Iterator[Repair]:
    if (joints := motion.joint_positions) is not None:
        for i in (order := np.arange(joints.shape[1])):
            yield _on_motion(wrong_sign_in_words(int(i)), joint_positions=joints * np.where(order == i, -1, 1))


def wrong_sign_in_words(joint: int) -> str:
    return f"Joint {joint + 1} has the wrong sign"


def rare_repairs(clip: Clip) -> Iterator[Repair]:
    for factor in 1.04 ** np.r_[-25:0, 1:26]:
        matrix = clip.intrinsics * [[factor, factor, 1], [factor, factor, 1], [1, 1, 1]]
        cause = f"The focal length should be about {matrix[0, 0]:.0f} pixels, not {clip.intrinsics[0, 0]:.0f}"
        yield replace(
            _on_intrinsics(f"{cause}. It may be another sensor's, such as the depth camera's", matrix), fitted=1
        )
    for lag in (sign * lag for lag in _LAGS for sign in (1, -1) if lag < len(clip.motion)):
        cause = f"The pictures are {abs(lag)} frames {'behind' if lag > 0 else 'ahead of'} the robot's state"
        yield Repair("time_offset", cause, partial(_earlier, lag), fitted=1)
    yield from motion_repairs(clip.motion)


def motion_repairs(motion: Motion) -> Iterator[Repair]:
    if (joints := motion.joint_positions) is not None:
        order = np.arange(joints.shape[1])
        yield _on_motion("The joint positions are in degrees", joint_positions=np.radians(joints))
        yield _on_motion("The joints are in reverse order", joint_positions=joints[:, ::-1])
        yield from sign_repairs(motion)
        for i, j in combinations(order, 2):
            swapped = np.where(order == i, j, np.where(order == j, i, order))
            yield _on_motion(f"Joints {i + 1} and {j + 1} are swapped", joint_positions=joints[:, swapped])
    if (origins := motion.joint_origins) is not None:
        yield _on_motion("The joint origins are in millimetres", joint_origins=origins / 1000)
        yield _on_motion("The joint origins are in centimetres", joint_origins=origins / 100)
        yield _on_motion("The joint origins are in reverse order", joint_origins=origins[:, ::-1])
    for conversion in conversions(motion.base_from_ee, rare=False) if motion.base_from_ee is not None else ():
        if conversion.kind != "pose_axes":
            yield _on_motion(f"The end effector's pose {conversion.cause}", base_from_ee=conversion.poses)


def depth_curves(stored: np.ndarray, expected: np.ndarray) -> Iterator[Repair]:
    """Repairs that fit a curve from the stored values on the arm to the z-depths that it should have there."""
    if len(stored) < 50 or np.ptp(stored) == 0:
        return
    ratio = float(np.median(expected / stored))
    yield _on_depth("depth_unit", f"The depth is {1 / ratio:.3g} times what it should be", lambda z: z * ratio, 1)
    curves: list[tuple[str, Change, Change]] = [
        ("a normalised depth buffer or a disparity, which needs its near and far planes", np.reciprocal, np.reciprocal),
        ("codes on a logarithmic scale, as in LeRobot's depth video, which must be decoded", np.log, np.exp),
        ("codes over some range, which must be decoded", np.positive, np.positive),
    ]
    a, b = np.random.default_rng(0).integers(len(stored), size=(2, 300))
    for words, forward, back in curves:
        y, run = forward(expected), stored[a] - stored[b]
        slopes = np.divide(y[a] - y[b], run, out=np.zeros(len(a)), where=run != 0)
        close = np.abs(y[a, None] + slopes[:, None] * (stored - stored[a, None]) - y) < 0.02 * np.abs(
            y / (y if forward is np.log else 1)
        )
        inliers = close[(close.sum(1) * (slopes != 0)).argmax()]
        if np.ptp(stored[inliers]) > 0:
            line = np.polynomial.Polynomial.fit(stored[inliers], y[inliers], 1)
            cause = f"The depth is not in metres: it looks like {words}"
            yield _on_depth("depth_meaning", cause, partial(_through, line, back), fitted=2)


def _through(line: Change, curve: Change, z: np.ndarray) -> np.ndarray:
    return curve(line(z))


def _flipped(flip: Change, clip: Clip) -> Clip:
    return replace(clip, rgb=flip(clip.rgb), depth=flip(clip.depth))


def _earlier(lag: int, clip: Clip) -> Clip:
    return replace(clip, frames=(clip.frames - lag).clip(0, len(clip.motion) - 1))


def _on_depth(kind: str, cause: str, change: Change, fitted: int = 0) -> Repair:
    def apply(clip: Clip) -> Clip:
        with np.errstate(all="ignore"):
            return replace(clip, depth=np.where(clip.depth > 0, change(clip.depth), 0).astype(np.float32))

    return Repair(kind, cause, apply, fitted)


def _on_motion(cause: str, **changed: np.ndarray) -> Repair:
    return Repair("robot_state", cause, lambda clip: replace(clip, motion=replace(clip.motion, **changed)))


def _on_intrinsics(cause: str, intrinsics: np.ndarray) -> Repair:
    return Repair("intrinsics", cause, lambda clip: replace(clip, intrinsics=intrinsics))


def _from_range(clip: Clip) -> Clip:
    v, u = np.indices(clip.depth.shape[1:])
    lengths = np.linalg.norm(np.stack([u, v, 1 + 0 * u], axis=2) @ np.linalg.pinv(clip.intrinsics).T, axis=2)
    return replace(clip, depth=clip.depth / lengths.astype(np.float32))


RANGE = Repair("depth_meaning", "The depth is the distance along each ray, not z-depth", _from_range)
