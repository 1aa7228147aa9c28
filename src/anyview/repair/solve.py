"""Every pose of one camera in a source."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from tqdm import tqdm

from anyview.calibration.bodies import Body
from anyview.calibration.gripper import learn_gripper
from anyview.calibration.locate import KEYFRAMES, NO_FIT, Estimate
from anyview.calibration.markers import find_marker, pose_from_marker
from anyview.calibration.pieces import Piece, keyframes, locate_pieces, still_spans
from anyview.calibration.pooling import Group, pool
from anyview.calibration.robots import known_body
from anyview.calibration.sightings import Sightings, diverse_frames
from anyview.calibration.twists import is_pose
from anyview.calibration.wrist import keeps_mount, locate_wrist
from anyview.episode import keys
from anyview.episode.sampling import evenly
from anyview.errors import AnyviewError
from anyview.importers.source import Source
from anyview.workers import in_order, process_pool, worker_count

_SAMPLED_EPISODES = 24
_EPISODES_A_WORKER = 12  # Fewer do not repay the time that a process takes to start.
_MOST_MOUNTS = 4
_MOST_DOUBT = 0.008  # Metres, in where a learned hand sits.
_MARKER_FRAMES = 60
_NO_SHAPE = (
    "The hand's shape could not be learned from end-effector poses alone. Give --robot, or record more episodes in "
    "which the hand is in view and turns."
)


def solve_static(source: Source, camera: str, workers: int | None) -> list[Group]:
    """With the robot's model if there is one. Else with the hand's learned shape, and the rest with capsules."""
    rest, groups = list(range(len(source))), []
    if (hand := learned_body(source, camera)) is not None:
        groups = _solve_with(source, camera, hand, rest, workers)
        rest = sorted(set(rest) - {x.episode for group in groups if group.estimate.trusted for x in group.pieces})
    if rest and known_body(source.whole_motion, source.robot) is not None:
        groups = [x for x in groups if x.pieces[0].episode not in rest] + _solve_with(
            source, camera, None, rest, workers
        )
    return groups or [Group(Estimate(None, _NO_SHAPE), _whole(source, rest), "gripper")]


def learned_body(source: Source, camera: str) -> Body | None:
    """The hand, where there is no model and it can be learned. Each episode gives its longest still stretch."""
    known = known_body(source.whole_motion.take([0]), source.robot)
    if source.whole_motion.base_from_ee is None or (known is not None and known.kind == "model"):
        return None
    recordings, hints = [], {}
    for episode in spread(range(len(source)), _SAMPLED_EPISODES):
        whole, stored = source.sightings(episode, camera), source.column(keys.extrinsics(camera), episode)
        recordings.append(keyframes(whole.take(span := max(still_spans(whole), key=len))))
        if stored is not None and is_pose(stored[span.start]):
            hints[recordings[-1]] = stored[span.start].astype(float)
    hand = learn_gripper(recordings, hints)
    return hand if hand is not None and hand.doubt < _MOST_DOUBT else None


def solve_wrist(source: Source, camera: str, workers: int | None) -> list[Group]:
    """A mount is found from a spread of episodes. Those that do not keep to it get one of their own, in turn."""
    if source.whole_motion.base_from_ee is None:
        raise AnyviewError(f"Camera {camera!r} is on the wrist, so {source.path} needs {keys.EE_POSE} or --robot.")
    rest, groups = list(range(len(source))), []
    for attempt in range(2 * _MOST_MOUNTS):
        # If the mount changed, a spread of episodes mixes two. The first few are likelier to share one.
        sample = spread(rest, _SAMPLED_EPISODES) if attempt % 2 == 0 else rest[: min(_SAMPLED_EPISODES, len(rest) // 3)]
        if not sample:
            break
        estimate = locate_wrist([load_keyframes(source, camera, piece) for piece in _whole(source, sample)])
        if estimate.trusted and estimate.pose is not None:
            kept = each_episode(partial(_keeps_mount, source, camera, estimate.pose), rest, workers, "Verifying")
            own = [episode for episode, keeps in zip(rest, kept, strict=True) if keeps]
            groups += [Group(estimate, _whole(source, own), "scene")] * bool(own)
            rest, estimate = sorted(set(rest) - set(own)), Estimate(None, NO_FIT)
        elif attempt % 2:
            break
    return groups + [Group(estimate, _whole(source, rest), "scene")] * bool(rest)


def solve_marker(source: Source, camera: str, side: float, workers: int | None) -> list[Group]:
    """Each episode alone, since the marker may be held differently in each."""
    if source.whole_motion.base_from_ee is None:
        raise AnyviewError(f"--marker needs {keys.EE_POSE}, or --robot.")
    estimates = each_episode(partial(_by_marker, source, camera, side), range(len(source)), workers, "Calibrating")
    return [Group(estimate, _whole(source, [episode]), "marker") for episode, estimate in enumerate(estimates)]


def each_episode[R](job: Callable[[int], R], episodes: Sequence[int], workers: int | None, doing: str) -> Iterator[R]:
    count = worker_count(workers, len(episodes) if workers else len(episodes) // _EPISODES_A_WORKER)
    bar = partial(tqdm, desc=doing, total=len(episodes), disable=None, leave=False)
    if count == 1:
        yield from bar(map(job, episodes))
        return
    with process_pool(count) as processes:
        yield from bar(in_order(processes, job, episodes, 4 * count))


def load_keyframes(source: Source, camera: str, piece: Piece) -> Sightings:
    motion = source.whole_motion.take(source.rows(piece.episode)).take(piece.frames)
    return source.sightings(piece.episode, camera, piece.frames.start + diverse_frames(motion, KEYFRAMES))


def spread(episodes: Sequence[int], count: int) -> list[int]:
    return [episodes[i] for i in evenly(len(episodes), count)]


def _solve_with(
    source: Source, camera: str, hand: Body | None, episodes: Sequence[int], workers: int | None
) -> list[Group]:
    found = each_episode(partial(_pieces, source, camera, hand), episodes, workers, f"Calibrating {camera}")
    pieces, body = (
        [piece for pieces in found for piece in pieces],
        hand or known_body(source.whole_motion, source.robot),
    )
    assert body is not None
    return pool(body, pieces, partial(load_keyframes, source, camera), source.whole_motion.gripper().mean(0))


def _pieces(source: Source, camera: str, hand: Body | None, episode: int) -> list[Piece]:
    sightings = source.sightings(episode, camera)
    body = hand or known_body(sightings.motion, source.robot)
    assert body is not None
    return locate_pieces(body, sightings, episode)


def _keeps_mount(source: Source, camera: str, ee_from_camera: np.ndarray, episode: int) -> bool:
    return keeps_mount(load_keyframes(source, camera, _whole(source, [episode])[0]), ee_from_camera)


def _by_marker(source: Source, camera: str, side: float, episode: int) -> Estimate:
    motion = source.whole_motion.take(source.rows(episode))
    assert motion.base_from_ee is not None
    found = {
        x: find_marker(source.pictures(episode, camera, [x]).rgb[0]) for x in diverse_frames(motion, _MARKER_FRAMES)
    }
    frames = [frame for frame, corners in found.items() if corners is not None]
    hands = motion.base_from_ee[frames].astype(float)
    carriers = np.linalg.inv(hands) if source.mounts[camera] == "wrist" else hands
    intrinsics = source.columns[keys.intrinsics(camera)][source.rows(episode).start].astype(float)
    return pose_from_marker(np.array([found[frame] for frame in frames]), carriers, intrinsics, side)


def _whole(source: Source, episodes: Sequence[int]) -> list[Piece]:
    return [Piece(episode, range(source.length(episode)), Estimate(None)) for episode in episodes]
