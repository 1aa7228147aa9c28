"""Split and pool a target's detections into camera poses, and fit the joints' zeros and the latency with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import groupby, pairwise

import numpy as np

from anyview.calibration.icp.pooling import agreeing_group
from anyview.calibration.targets.detections import Detections
from anyview.calibration.targets.verdict import LEAST_VIEWS, first_after_move, judge, too_few
from anyview.calibration.targets.view import Residuals, TargetView
from anyview.calibration.terms.adjustment import View, adjust
from anyview.calibration.terms.kinematics import Correction, Kinematics
from anyview.calibration.terms.posterior import Terms
from anyview.cameras.calibration import Calibration, Estimate, Group, JointOffsets, Segment
from anyview.cameras.failures import Failure
from anyview.episode.episode import Mount
from anyview.episode.sampling import evenly

BASIS = "marker"
_POOLED_STRETCHES, _MOST_DETECTIONS = 8, 200


def solve_targets(
    detections: Mapping[str, Detections],
    mounts: Mapping[str, Mount],
    kinematics: Kinematics,
    width: float,
    offsets: JointOffsets | None = None,
) -> Calibration:
    """Calibrate each camera from its `detections` of a target that is `width` metres wide."""
    solver = cache(lambda x, terms: _Solver(x, detections[x], mounts[x] == "wrist", kinematics, terms, width))
    # A turn of the first joint or the last is one of the camera, or of the target on its carrier.
    ideal = Terms.ideal(kinematics, list(detections), (arm := kinematics.arm())[1:-1], offsets, depth=False)
    adjustment = adjust(ideal, lambda camera, correction: solver(camera, correction).views)
    groups = {camera: solver(camera, adjustment.terms.correction(camera)).groups for camera in detections}
    found = adjustment.calibration(groups, dict(mounts))
    if found.joint_offsets is not None:
        first, last, hidden = ideal.names[arm[0]], ideal.names[arm[-1]], []
        for camera in detections:
            fixed = [(first, f"{camera}'s azimuth"), (last, "the marker's place in the hand")]
            carried = [(first, "the marker's place on the table"), (last, f"{camera}'s mount")]
            hidden += carried if mounts[camera] == "wrist" else fixed
        found.inseparable[:0] = dict.fromkeys(hidden)
    return found


@dataclass(frozen=True, eq=False)
class _Stretch:
    """Rows of the recording in which neither the camera nor the target slipped."""

    rows: range
    detections: Detections
    estimate: Estimate
    view: TargetView | None = None


@dataclass(frozen=True, eq=False)
class _Solver:
    """One camera under one correction."""

    camera: str
    detections: Detections
    on_wrist: bool
    kinematics: Kinematics
    correction: Correction
    width: float

    @property
    def views(self) -> list[View]:
        return [view for _, view in self._pooled if view is not None]

    @property
    def groups(self) -> list[Group]:
        """Frames around a move have no pose, unless only the target moved."""
        groups = [replace(group, segments=list(group.segments)) for group, _ in self._pooled]
        group_of = {segment: group for group in groups for segment in group.segments}
        for before, after in pairwise(sorted(group_of, key=lambda x: (x.episode, x.frames.start))):
            if before.episode == after.episode and (gap := range(before.frames.stop, after.frames.start)):
                if (group := group_of[before]) is not group_of[after]:
                    groups.append(group := Group(Estimate(None, Failure.MOVED_MARKER), [], BASIS))
                group.segments.append(Segment(before.episode, gap, group.estimate, whole=False))
        return [replace(x, segments=_merged(x.segments)) for x in groups]

    @cached_property
    def _pooled(self) -> list[tuple[Group, TargetView | None]]:
        """Stretches whose poses agree are fitted again together."""
        members: dict[Group, list[_Stretch]] = {}
        for stretch in self._stretches():
            group, trusted = None, [x for x in members if x.estimate.trusted]
            if stretch.estimate.trusted and stretch.view is not None:
                group = agreeing_group(trusted, stretch.estimate, stretch.view.centre)
            group = group or Group(stretch.estimate, [], BASIS)
            group.segments += self._segments(stretch)
            members.setdefault(group, []).append(stretch)
        pooled = []
        for group, own in members.items():
            view = own[0].view
            if len(own) > 1:
                together, _, estimate = self._fit([own[i].detections for i in evenly(len(own), _POOLED_STRETCHES)])
                view, group.estimate = (together, estimate) if estimate.trusted else (view, group.estimate)
            pooled.append((group, view))
        return pooled

    def _stretches(self) -> list[_Stretch]:
        """Each episode alone. Those that show too little, such as stills, are tried again with their neighbours."""
        episodes, stretches = [self._split(range(*x)) for x in pairwise(self.kinematics.bounds.tolist())], []
        for too_little, run in groupby(episodes, lambda x: len(x) == 1 and not x[0].estimate.trusted):
            alone = [stretch for episode in run for stretch in episode]
            shown = [x for x in alone if len(x.detections)]
            if too_little and len(shown) > 1:
                rows = range(shown[0].rows.start, shown[-1].rows.stop)
                alone = sorted([*self._split(rows), *(x for x in alone if x.rows.start not in rows)], key=_start)
            stretches += alone
        return stretches

    def _split(self, rows: range) -> list[_Stretch]:
        """Cut these rows wherever the camera or the target moved. Those between two stretches are left out."""
        own = self.detections.take(slice(*np.searchsorted(self.detections.rows, [rows.start, rows.stop])))
        if len(own) < LEAST_VIEWS:
            return [_Stretch(rows, own, too_few(len(own)))]
        own = own.take(np.array(evenly(len(own), _MOST_DETECTIONS)))
        view, residuals, estimate = self._fit([own])
        if (cut := first_after_move(residuals)) is None:
            return [_Stretch(rows, own, estimate, view)]
        stop, start = own.rows[cut - 1] + 1, own.rows[cut]
        return self._split(range(rows.start, stop)) + self._split(range(start, rows.stop))

    def _fit(self, stretches: Sequence[Detections]) -> tuple[TargetView, Residuals, Estimate]:
        view = TargetView.first_guess(self.camera, stretches, self.kinematics, self.on_wrist, self.correction)
        estimate = judge(view, residuals := view.refine(self.correction), self.width)
        view.trusted = estimate.trusted
        return view, residuals, estimate

    def _segments(self, stretch: _Stretch) -> list[Segment]:
        segments = []
        for episode, (start, stop) in enumerate(pairwise(self.kinematics.bounds.tolist())):
            if frames := range(max(stretch.rows.start, start) - start, min(stretch.rows.stop, stop) - start):
                segments.append(Segment(episode, frames, stretch.estimate, whole=len(frames) == stop - start))
        return segments


def _start(stretch: _Stretch) -> int:
    return stretch.rows.start


def _merged(segments: Sequence[Segment]) -> list[Segment]:
    """In order, with those that adjoin as one."""
    merged: list[Segment] = []
    for segment in sorted(segments, key=lambda x: (x.episode, x.frames.start)):
        if merged and (merged[-1].episode, merged[-1].frames.stop) == (segment.episode, segment.frames.start):
            segment = replace(segment, frames=range(merged.pop().frames.start, segment.frames.stop))
        merged.append(segment)
    return merged
