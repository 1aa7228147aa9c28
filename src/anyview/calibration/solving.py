"""Put together the stored poses that are right, the poses that a search finds, and the terms under which both hold."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from anyview.calibration.explain.results import kept_groups, measured, offsets_by_episode, term_errors
from anyview.calibration.explain.setups import FOCAL, LATENCY, SCALE, ZEROS
from anyview.calibration.explain.survey import Explanations
from anyview.calibration.icp.pooling import agreeing_group
from anyview.calibration.mends import MendedSource, Mends
from anyview.calibration.methods.episodes import kinematics_of, whole
from anyview.calibration.methods.method import Shot, lens_of
from anyview.calibration.methods.registry import assign_methods
from anyview.calibration.search import calibrate_source
from anyview.cameras.calibration import Calibration, CameraResult, Estimate, Group, JointOffsets, Measured
from anyview.cameras.failures import Failure
from anyview.episode import keys
from anyview.importers.source import Source

_LOOSE_ZERO, _OUT_OF_REACH = np.radians([0.75, 15])
_SAME_POSE = 0.004, 0.4  # Metres and degrees.


@dataclass(frozen=True, eq=False)
class Solution:
    source: MendedSource
    """With every mend, but for the last episode's joint zeros, which are in `found`."""
    found: Calibration
    explained: Explanations

    def zeros(self, episode: int) -> JointOffsets | None:
        """Return what to add to an episode's joints as they were recorded."""
        return next((x for own, x in self.found.episode_offsets if episode in own), self.found.joint_offsets)

    def with_true_zeros(self) -> MendedSource:
        """Return the source with the last episode's zeros mended too."""
        mends, last = self.source.mends, self.found.joint_offsets
        if last is None or not last.values.any():
            return self.source
        changes = np.zeros((len(self.source), 1)) if mends.offsets is None else mends.offsets
        return MendedSource(self.source.original, replace(mends, offsets=changes + last.values))

    def is_trusted(self, shot: Shot) -> bool:
        result = self.found.cameras.get(shot[0])
        return result is not None and shot[1] not in result.untrusted()

    def without(self, reasons: Mapping[Shot, str]) -> Solution:
        """Distrust some shots, each for its reason."""
        cameras = {}
        for name, result in self.found.cameras.items():
            groups = [
                replace(x, segments=[p for p in x.segments if (name, p.episode) not in reasons]) for x in result.groups
            ]
            episodes = defaultdict(list)
            for (_, episode), reason in sorted(x for x in reasons.items() if x[0][0] == name):
                episodes[reason].append(episode)
            basis = "colour" if not groups else groups[0].basis
            groups += [
                Group(Estimate(None, Failure.DIAGNOSED, cause=why), whole(self.source, own), basis)
                for why, own in episodes.items()
            ]
            cameras[name] = replace(result, groups=[x for x in groups if x.segments])
        return replace(self, found=replace(self.found, cameras=cameras))


def solve(
    source: Source,
    cameras: Sequence[str],
    swaps: Mapping[Shot, str],
    explained: Explanations,
    spoiled: Collection[Shot],
    workers: int | None,
    marker: float | None,
) -> Solution:
    """Keep the stored poses that are `explained` as right, and search for the others but in the `spoiled` shots."""
    kept = {name: kept_groups(source, name, explained) for name in cameras}
    held = any(kept.values())
    mends = mends_of(source, swaps, explained, held)
    offsets = (
        JointOffsets(0 * mends.offsets[0], np.nan * mends.offsets[0]) if held and mends.offsets is not None else None
    )
    searched, skipped = defaultdict(list), assign_methods(source, cameras, marker)[1]
    for name in (x for x in cameras if x not in skipped):
        done = {x.episode for group in kept[name] for x in group.segments}
        rest = tuple(x for x in range(len(source)) if x not in done and (name, x) not in spoiled)
        lags = [explained[name, x].setup.terms[LATENCY] for x in rest if (name, x) in explained]
        searched[rest, round(np.median(lags)) if lags else 0].append(name)

    found = Calibration({x: CameraResult(source.mounts[x], []) for x in cameras if x not in skipped}, skipped=skipped)
    starts = {x: own.setup.base_from_camera for x, own in explained.items()}
    for (episodes, lag), names in sorted(searched.items(), key=lambda x: -len(x[0][0])):
        if episodes:
            own = calibrate_source(
                MendedSource(source, replace(mends, poses=starts, lag=lag), episodes), names, workers, marker, offsets
            )
            for _, group in own.groups():
                group.segments = [replace(x, episode=episodes[x.episode]) for x in group.segments]
            for result in own.cameras.values() if lag else ():
                further = result.latency or Measured(0.0, np.nan)
                result.latency = replace(further, value=lag + further.value)
            found.cameras |= own.cameras
            found.inseparable += own.inseparable
            offsets = offsets or own.joint_offsets
    found.robot, found.joint_map, found.joint_offsets = source.robot, source.joint_map, offsets

    if mends.offsets is not None and (held or mends.offsets.any()):
        mends = _with_zeros(found, source, mends, explained, held)
    mends = _with_camera_terms(found, source, mends, explained, kept)
    mended = MendedSource(
        source, replace(mends, focals={**mends.focals, **_fitted_focals(found, MendedSource(source, Mends(swaps)))})
    )
    for name, groups in ((name, x) for name, x in kept.items() if x):
        for group in groups:
            group.estimate = replace(group.estimate, lens=lens_of(mended, name, group))
        found.cameras[name].groups = _pooled(groups, found.cameras[name].groups, source)
    return Solution(mended, found, explained)


def _pooled(kept: list[Group], searched: list[Group], source: Source) -> list[Group]:
    """A pose that is found where other episodes have it stored is the same one."""
    at, rest = source.whole_motion.gripper().mean(0), []
    for group in searched:
        same = agreeing_group(kept, group.estimate, at, _SAME_POSE) if group.estimate.trusted else None
        if same is not None:
            same.segments = sorted(same.segments + group.segments, key=lambda x: (x.episode, x.frames.start))
        else:
            rest.append(group)
    return kept + rest


def mends_of(source: Source, swaps: Mapping[Shot, str], explained: Explanations, held: bool) -> Mends:
    """Say what to mend before a search.

    Unless a stored pose is `held`, a zero that all episodes share and that can pass for a pose is left to the search,
    which has more frames.
    """
    if not explained:
        return Mends(swaps)
    offsets = offsets_by_episode(explained, len(source))
    if not held:
        least = offsets[np.linalg.norm(offsets, axis=1).argmin()]
        loose = np.max([x.deviations[ZEROS] for x in explained.values()], axis=0) > _LOOSE_ZERO
        loose = loose & (np.abs(least) < _OUT_OF_REACH)
        loose[kinematics_of(source).azimuths()] = True
        offsets = offsets - least * loose
    factors = [dict[Shot, float](), dict[Shot, float]()]
    for camera in {camera for camera, _ in explained}:
        own = {episode: x.setup.terms for (name, episode), x in explained.items() if name == camera}
        for episode in range(len(source)):
            terms = own.get(episode)
            terms = own[min(own, key=lambda x: abs(x - episode))] if terms is None else terms
            for place, factor in zip((SCALE, FOCAL), factors, strict=True):
                factor |= {(camera, episode): float(np.exp(terms[place]))} if terms[place] else {}
    focals = {shot: x for shot, x in factors[1].items() if keys.intrinsics(shot[0]) in source.columns}
    return Mends(swaps, offsets, factors[0], focals)


def _with_zeros(found: Calibration, source: Source, mends: Mends, explained: Explanations, held: bool) -> Mends:
    """Give `found` each episode's whole zeros, and return the mends that remain beside the last episode's."""
    assert mends.offsets is not None
    searched, sets = found.joint_offsets, defaultdict(list)
    for episode, offsets in enumerate(mends.offsets):
        sets[tuple(offsets)].append(episode)
    fitted = np.isin(range(mends.offsets.shape[1]), kinematics_of(source).arm())
    for offsets, episodes in sets.items():
        own = [x for (_, episode), x in explained.items() if episode in episodes] or list(explained.values())
        values, std = np.array(offsets), np.where(fitted, term_errors(own)[ZEROS], np.nan)
        if searched is not None and not held:
            values, std = values + searched.values, np.where(searched.values != 0, np.fmax(std, searched.std), std)
        found.episode_offsets.append((episodes, JointOffsets(values, std)))
    found.joint_offsets = max(found.episode_offsets, key=lambda x: x[0][-1])[1]
    found.episode_offsets = found.episode_offsets if len(sets) > 1 else []
    return replace(mends, offsets=mends.offsets - mends.offsets[-1])


def _with_camera_terms(
    found: Calibration, source: Source, mends: Mends, explained: Explanations, kept: Mapping[str, list[Group]]
) -> Mends:
    """Give `found` each camera's latency and whole depth scale, and return mends that have each episode's scale."""
    scales = dict(mends.depth_scales)
    for name, result in found.cameras.items():
        own = [explained[x] for x in sorted(explained) if x[0] == name]
        if kept[name]:
            result.latency = measured(own, LATENCY) if source.fps is not None else None
            result.depth_scale = None
        if (further := result.depth_scale) is not None and further.value != 1:
            scales |= {(name, x): scales.get((name, x), 1.0) * further.value for x in range(len(source))}
        if source.has_depth(name) and (further is not None or own):
            std = measured(own, SCALE).std if further is None else further.std
            result.depth_scale = Measured(scales.get((name, len(source) - 1), 1.0), std)
    return replace(mends, depth_scales=scales)


def _fitted_focals(found: Calibration, source: Source) -> dict[Shot, float]:
    """The factor by which each trusted lens differs from the stored intrinsics, where it does."""
    factors = {}
    for name, group in found.groups():
        stored, lens = source.columns.get(keys.intrinsics(name)), group.estimate.lens
        if stored is not None and lens is not None and group.estimate.trusted and group.basis == "colour":
            for segment in group.segments:
                row = source.rows(segment.episode).start + segment.frames.start
                factors[name, segment.episode] = float(lens.intrinsics[0, 0] / stored[row, 0, 0])
    return {shot: x for shot, x in factors.items() if abs(x - 1) > 1e-4}
