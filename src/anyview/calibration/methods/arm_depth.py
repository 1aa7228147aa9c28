"""A fixed camera's poses, from the arm in its depth."""

from collections.abc import Sequence
from functools import partial

from anyview.calibration.bodies import Body
from anyview.calibration.gripper import learn_gripper
from anyview.calibration.locate import Estimate
from anyview.calibration.methods.depth_frames import DepthFrames
from anyview.calibration.methods.episodes import each_episode, spread, whole
from anyview.calibration.methods.method import Input, Recording, missing
from anyview.calibration.pieces import Piece, keyframes, locate_pieces, still_spans
from anyview.calibration.pooling import Group, pool
from anyview.calibration.result import Calibration, CameraResult, JointOffsets
from anyview.calibration.robots import known_body
from anyview.calibration.twists import is_pose
from anyview.episode import keys
from anyview.episode.episode import Mount

_SAMPLED_EPISODES = 24
_MOST_DOUBT = 0.008  # Metres, in where a learned hand sits.
_NO_SHAPE = (
    "The hand's shape could not be learned from end-effector poses alone. Give --robot, or record more episodes in "
    "which the hand is in view and turns."
)


class ArmDepth:
    mounts: tuple[Mount, ...] = ("static",)

    def lacks(self, recording: Recording, camera: str) -> list[Input]:
        return missing(recording, camera, Input.INTRINSICS, Input.DEPTH)

    def solve(
        self, recording: Recording, cameras: Sequence[str], offsets: JointOffsets | None, workers: int | None
    ) -> Calibration:
        return Calibration({x: CameraResult("static", _solve(DepthFrames(recording, x), workers)) for x in cameras})


def learned_body(frames: DepthFrames) -> Body | None:
    """Learn the hand, where there is no model and it can be learned. Each episode gives its longest still stretch."""
    recording = frames.recording
    if recording.whole_motion.base_from_ee is None or not missing(recording, frames.camera, Input.MODEL):
        return None
    stretches, hints, stored = [], {}, recording.columns.get(keys.extrinsics(frames.camera))
    for episode in spread(range(len(recording)), _SAMPLED_EPISODES):
        seen = frames.read(episode)
        stretches.append(keyframes(seen.take(span := max(still_spans(seen), key=len))))
        if stored is not None and is_pose(hint := stored[recording.rows(episode).start + span.start]):
            hints[stretches[-1]] = hint.astype(float)
    hand = learn_gripper(stretches, hints)
    return hand if hand is not None and hand.doubt < _MOST_DOUBT else None


def _solve(frames: DepthFrames, workers: int | None) -> list[Group]:
    """Use the robot's model if there is one. Else use the hand's learned shape, and capsules for the rest."""
    frames.require_usable()
    recording = frames.recording
    rest, groups = list(range(len(recording))), []
    if (hand := learned_body(frames)) is not None:
        groups = _solve_with(frames, hand, rest, workers)
        rest = sorted(set(rest) - {x.episode for group in groups if group.estimate.trusted for x in group.pieces})
    if rest and known_body(recording.whole_motion, recording.robot) is not None:
        groups = [x for x in groups if x.pieces[0].episode not in rest] + _solve_with(frames, None, rest, workers)
    return groups or [Group(Estimate(None, _NO_SHAPE), whole(recording, rest), "gripper")]


def _solve_with(frames: DepthFrames, hand: Body | None, episodes: Sequence[int], workers: int | None) -> list[Group]:
    found = each_episode(partial(_pieces, frames, hand), episodes, workers, f"Calibrating {frames.camera}")
    pieces, motion = [piece for own in found for piece in own], frames.recording.whole_motion
    body = hand or known_body(motion, frames.recording.robot)
    assert body is not None
    return pool(body, pieces, frames.keyframes, motion.gripper().mean(0))


def _pieces(frames: DepthFrames, hand: Body | None, episode: int) -> list[Piece]:
    sightings = frames.read(episode)
    body = hand or known_body(sightings.motion, frames.recording.robot)
    assert body is not None
    return locate_pieces(body, sightings, episode)
