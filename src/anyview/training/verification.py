"""Check a dataset's stored geometry against the arm before the first step, with the diagnosis of `anyview check`."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from anyview.calibration.check.diagnose import Diagnosed, diagnose
from anyview.calibration.check.examine import Exam, exam_for
from anyview.calibration.check.faults import FLIPS
from anyview.calibration.check.findings import Finding, findings_of
from anyview.calibration.check.streams import misplaced_windows, stream_faults
from anyview.calibration.icp.bodies import known_body, rough_gripper
from anyview.calibration.recovery.repaired import RepairedDataset, Repairs, Retouch
from anyview.calibration.search import settle_joints
from anyview.calibration.summary import episodes_in_words
from anyview.calibration.writing import solution_columns
from anyview.cameras.depth_edges import edge_agreement
from anyview.cameras.settings import SourceSettings
from anyview.episode import keys
from anyview.episode.episode import Mount
from anyview.episode.motion import Motion
from anyview.errors import AnyviewError
from anyview.importers.source import Source
from anyview.robots.model import Robot
from anyview.store import layout
from anyview.store.cache import remembered
from anyview.store.dataset import Dataset
from anyview.training.sampling import sample_episodes

log = logging.getLogger(__name__)

# A policy meets these alike when it is served, or nothing is known to be wrong.
_MOVED = 1e-3  # Metres, or about as many radians.
_HARMLESS = {"time_offset", "depth_lossy", "unverified"}
_OF_DEPTH = {"depth_unit", "depth_meaning", "depth_misaligned", "no_depth"}
_OF_SENSOR = {"depth_unit", "depth_meaning", "intrinsics"}
_MOST_LEFT_OUT = 0.1  # Of the episodes. A fault in more is the dataset's, and the rest may have it unseen.
_UNIT = 1.25  # A depth that is off by more than this factor is in another unit. Less is the sensor's own error.


@dataclass(frozen=True, eq=False)
class Verification:
    """The check of one dataset for one run."""

    dataset: Dataset
    cameras: Sequence[str]
    """Those whose stored calibration the run reads."""
    deep: Sequence[str]
    """Those of them whose stored depth it reads."""
    robot: str | Path | Robot | None = None

    def run(self) -> Repairs | None:
        """Return None if a sample shows no fault. Otherwise examine every episode, and repair or refuse."""
        lacking, suspects = self._never_calibrated(), self._suspects()
        if suspects:
            log.warning("A sample of %s fails the check, so every episode is examined.", self.dataset.root)
        elif lacking:
            log.info("Calibrating %s, which have no pose yet.", episodes_in_words(lacking))
        else:
            return None
        # Fixed cameras share the joints' zeros. One on the wrist is slow to solve, so it must have given cause.
        cameras = [
            x for x in self.cameras if x in suspects or self._mount(x) == "static" or self.dataset.untrusted([x])
        ]
        repairs = Repairs(self.dataset.digest())
        diagnosed = self._diagnose(repairs, cameras)
        if (retouched := self._retouched(diagnosed, repairs)).retouches:
            repairs, diagnosed = retouched, self._diagnose(retouched, cameras)
        faults = self._faults(diagnosed)
        if not (faults or lacking or repairs.retouches):
            return None
        repairs = self._repaired(diagnosed, repairs, faults, lacking)
        for sentence in repairs.findings:
            log.warning("%s", sentence)
        return repairs

    def _suspects(self) -> list[str]:
        """The answer is kept beside the frame cache until a file, the cameras or anyview change."""
        if isinstance(self.robot, Robot) or (self.robot is not None and Path(self.robot).suffix):
            return self.examine_sample()
        label = [version("lerobot_policy_anyview"), list(self.cameras), list(self.deep), str(self.robot)]
        return remembered(self.dataset.root, label, self.examine_sample)

    def examine_sample(self) -> list[str]:
        """Return the cameras that show a fault in a few episodes."""
        dataset = self.dataset
        if misplaced := [x for x in self.cameras if any(misplaced_windows(dataset, keys.rgb(x)))]:
            return misplaced
        if not (episodes := sample_episodes(dataset, self.cameras, self.deep)):
            return []
        if drifting := [x for x in self.cameras if self._keeps_moving(x, episodes)]:
            log.info("The geometry cannot be checked, as %s moves against the base, which may drive.", drifting[0])
            return []
        log.info("Checking the geometry of %s against the arm.", episodes_in_words(episodes))
        sample = RepairedDataset(dataset, Repairs(""), episodes)
        source = self._source(sample, self.cameras, as_recorded=False)
        try:
            source.require_motion()
            settle_joints(source)
        except AnyviewError as error:
            log.info("The geometry cannot be checked. %s", error)
            return []
        fitted = [x for x in self.cameras if _has_model(source) and source.mounts[x] == "static"]
        # The others would be slow to solve, so their stored poses are only put to the test.
        source.mounts, mounts = {x: mount for x, mount in source.mounts.items() if x not in fitted}, source.mounts
        suspects = {camera for camera, _ in stream_faults(source, 1)} if source.mounts else set()
        hand = rough_gripper() if known_body(source.whole_motion.take([0]), source.robot) is None else None
        for camera in source.mounts:
            exam = Exam(source, camera, hand if source.has_depth(camera) else None)
            diagnoses = [x for episode in range(len(source)) for x in exam(episode)]
            counts, verified = Counter(x.kind for x in diagnoses), any(x.verified for x in diagnoses)
            if any(self._harms(kind, camera) and _is_proven(kind, n, verified, source) for kind, n in counts.items()):
                suspects.add(camera)
        source.mounts = {x: mounts[x] for x in fitted}
        for finding in findings_of(diagnose(source, 1, None)) if fitted else ():
            if self._harms(finding["kind"], finding["camera"]):
                suspects.update(fitted)
            else:
                log.info("Camera %r: %s", finding["camera"], finding["message"])
        return sorted(suspects)

    def _keeps_moving(self, camera: str, episodes: Sequence[int]) -> bool:
        """Whether a camera that is not on the hand has a new pose in most frames of some episode."""
        poses = self.dataset.columns[keys.extrinsics(camera)]
        changes = (np.abs(np.diff(poses[self.dataset.rows(x)], axis=0)).max((1, 2), initial=0) for x in episodes)
        return self._mount(camera) == "static" and any(2 * (x > _MOVED).sum() > len(x) > 1 for x in changes)

    def _harms(self, kind: str | None, camera: str | None) -> bool:
        return kind is not None and kind not in _HARMLESS and (kind not in _OF_DEPTH or camera in self.deep)

    def _mount(self, camera: str) -> Mount:
        return "wrist" if self.dataset.follows_hand(camera) else self.dataset.mounts[camera]

    def _never_calibrated(self) -> list[int]:
        """The episodes with no pose that `calibrate` has not tried, such as those recorded since."""
        record = layout.read_repair(self.dataset.root).get("untrusted", {})
        return sorted(
            {x for name in self.cameras for x in set(self.dataset.untrusted([name])) - {*record.get(name, ())}}
        )

    def _source(self, dataset: Dataset, cameras: Sequence[str], as_recorded: bool) -> Source:
        dataset = copy(dataset)
        dataset.mounts = {name: self._mount(name) for name in cameras}
        named = None if self.robot is None or isinstance(self.robot, Robot) else Path(self.robot)
        model = self.robot if isinstance(self.robot, Robot) else None
        return Source(dataset, SourceSettings(robot=named), model, as_recorded=as_recorded)

    def _diagnose(self, repairs: Repairs, cameras: Sequence[str]) -> Diagnosed:
        source = self._source(RepairedDataset(self.dataset, repairs), cameras, as_recorded=True)
        return diagnose(source, workers=1, marker=None, calibrating=True)

    def _faults(self, diagnosed: Diagnosed) -> list[Finding]:
        """The findings that would harm this run, without the episodes that are left out anyway."""
        verified = {name: any(y.verified for x in own for y in x) for name, own in diagnosed.diagnoses.items()}
        harmful = (
            x
            for x in findings_of(diagnosed)
            if self._harms(x["kind"], x["camera"])
            and _is_proven(x["kind"], len(x["episodes"]), verified.get(x["camera"], False), diagnosed.source)
        )
        known = set(self.dataset.untrusted(self.cameras))
        faults = (x | {"episodes": [i for i in x["episodes"] if i not in known]} for x in harmful)
        return [x for x in faults if x["episodes"]]

    def _retouched(self, diagnosed: Diagnosed, repairs: Repairs) -> Repairs:
        """Undo a depth's unit and a picture's flip as the diagnosis did. The next diagnosis must bear that out."""
        retouches, said = defaultdict[str, dict[int, Retouch]](dict), []
        for fault in (x for x in self._faults(diagnosed) if x["kind"] in ("depth_unit", "image_flipped")):
            own = _retouches_for(diagnosed.source, fault["camera"], fault["episodes"][0])
            for key, retouch in own.items():
                retouches[key] |= dict.fromkeys(fault["episodes"], retouch)
            said += [_in_words(fault, "Repaired for this run")] if own else []
        return replace(repairs, retouches=dict(retouches), findings=tuple(said))

    def _repaired(self, diagnosed: Diagnosed, repairs: Repairs, faults: list[Finding], lacking: list[int]) -> Repairs:
        """Lay over the dataset what `calibrate` would write."""
        solution, dataset = diagnosed.solution, self.dataset
        source, found, said = solution.source, solution.found, list(repairs.findings)
        solved, fitted = solution_columns(solution)
        columns = {key: source.original.columns[key] for key in source.fitted_keys if key in source.original.columns}
        columns |= solved
        for name in (x for x in self.cameras if x not in source.mounts and keys.EE_POSE in columns):
            now, before = (Motion.from_columns(x).carrying(name, source.robot) for x in (columns, dataset.columns))
            assert now.base_from_ee is not None and before.base_from_ee is not None
            shifts = now.base_from_ee @ np.linalg.inv(before.base_from_ee)  # It rides on the hand.
            columns[keys.extrinsics(name)] = shifts @ dataset.columns[keys.extrinsics(name)]
        columns = {key: values.astype(np.float32) for key, values in columns.items()}
        unrepaired = [x for x in faults if x["repair"] is None]
        lost = {x for fault in unrepaired for x in fault["episodes"]}
        if len(lost) > _MOST_LEFT_OUT * len(dataset):
            raise AnyviewError(
                " ".join(_in_words(x, "It cannot be repaired") for x in unrepaired)
                + f" `anyview check {dataset.root} --out FILE.html` shows it, and --no-check trains regardless."
            )
        said += [_in_words(x, "Left out" if x["repair"] is None else "Repaired for this run") for x in faults]
        for name in self.cameras:
            poses = columns.setdefault(keys.extrinsics(name), dataset.columns[keys.extrinsics(name)].astype(np.float32))
            doubted = any(x["camera"] in (name, None) and x["repair"] for x in faults) and name in found.cameras
            unproven = found.cameras[name].untrusted() if doubted else []
            still_untrusted = [x for x in dataset.untrusted([name]) if not solution.is_trusted((name, x))]
            for episode in {*lost, *unproven, *still_untrusted}:
                poses[dataset.rows(episode)] = np.nan
        if posed := [x for x in lacking if all(solution.is_trusted((name, x)) for name in source.mounts)]:
            said.append(f"The poses of {episodes_in_words(posed)} were found for this run.")
        lasting = bool(fitted) or any(x != 1 for x in source.mends.depth_scales.values())
        return Repairs(
            repairs.dataset, columns, _with_mends(repairs, diagnosed), found if lasting else None, tuple(said)
        )


def _has_model(source: Source) -> bool:
    return source.robot is not None and any(link.shapes for link in source.robot.links)


def _is_proven(kind: str | None, episodes: int, verified: bool, source: Source) -> bool:
    """With no model, a hand's rough shape can blame the sensor by chance: in one episode, while others are right."""
    return _has_model(source) or kind not in _OF_SENSOR or episodes > 1 or not verified


def _retouches_for(source: Source, camera: str, episode: int) -> dict[str, Retouch]:
    """Read off the unit or the flip by which the arm bears an episode's depth out. The colour's edges follow those."""
    examined = exam_for(source, camera, 1).examine(episode) if source.has_depth(camera) else ()
    if (pair := next(((x, y.clip) for x, _, y in examined if y.clip is not None and y.clip.depth.any()), None)) is None:
        return {}
    (clip, mended), rgb, depth = pair, keys.rgb(camera), keys.depth(camera)
    flips = [None, *(i for i in range(len(FLIPS)) if Retouch(depth, flip=i)(clip.depth).shape == clip.depth.shape)]
    divisor = float(np.median(clip.depth[clip.depth > 0]) / np.median(mended.depth[mended.depth > 0]))
    tried = (Retouch(depth, 1.0 if 1 / _UNIT < divisor < _UNIT else divisor, flip) for flip in flips)
    if mended.depth.shape != clip.depth.shape or not (
        fit := [x for x in tried if np.allclose(x(clip.depth), mended.depth)]
    ):
        return {}
    colour = max((Retouch(rgb, flip=x) for x in flips), key=lambda x: edge_agreement(x(clip.rgb).copy(), mended.depth))
    return {x.key: x for x in (colour, fit[0]) if x != Retouch(x.key)}


def _with_mends(repairs: Repairs, diagnosed: Diagnosed) -> dict[str, dict[int, Retouch]]:
    """Add the diagnosis's swaps and depth scales to the retouches under which it was made."""
    mends, source = diagnosed.solution.source.mends, diagnosed.source
    retouches = defaultdict(dict, {key: dict(own) for key, own in repairs.retouches.items()})
    for camera, episode in {*mends.swaps, *(shot for shot, scale in mends.depth_scales.items() if scale != 1)}:
        other, scale = mends.swaps.get((camera, episode), camera), mends.depth_scales.get((camera, episode), 1.0)
        for key, divisor in [(keys.rgb, 1.0), (keys.depth, scale)][: 1 + source.has_depth(camera)]:
            first = repairs.retouches.get(key(other), {}).get(episode, Retouch(key(other)))
            if other != camera or divisor != 1:
                retouches[key(camera)][episode] = replace(first, divisor=first.divisor * float(divisor))
    return dict(retouches)


def _in_words(fault: Finding, outcome: str) -> str:
    camera = "" if fault["camera"] is None else f"camera {fault['camera']!r} in "
    return f"{outcome}, {camera}{episodes_in_words(fault['episodes'])}: {fault['message']}"
