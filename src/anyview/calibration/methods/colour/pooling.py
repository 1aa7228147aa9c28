"""Sort a camera's segments into placements: those between which it did not move."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from anyview.calibration.methods.colour.bundle import ArmParameters, Bundle, Priors, View, adjust
from anyview.calibration.methods.colour.camera import CameraParameters, Term
from anyview.calibration.methods.colour.clips import Clip
from anyview.calibration.methods.colour.locate import JUDGING_WIDTH, Location, Locator
from anyview.calibration.methods.colour.priors import Freedom
from anyview.calibration.methods.colour.scene import Match, Scene, match_scenes
from anyview.calibration.methods.colour.video import LEAST_FRAMES, Stretch, Video
from anyview.calibration.terms.gaussian import Prior
from anyview.cameras.calibration import Estimate
from anyview.geometry.placement import rigid

SEARCH_FRAMES = 16
_RECENT = 6  # Placements that a segment is tried against, besides those that were given.
_LEAST_EVIDENCE = 12.0  # Clear edges, in all of a clip's frames, below which the arm says nothing.
# How far the outline may be off in the same placement, in picture widths for the pixels' sake and in arm lengths for
# that of the model's shapes. The larger holds.
_SAME_PIXELS, _SAME_SHAPES = 0.002, 0.0028
# That many times as far, and the least agreement. The second pair holds where the background stood still, or the
# placement is known only roughly.
_STRICT, _LOOSE = (1.0, 0.3), (3.0, 0.2)
_RETRIES = (2, 3, 6, 12)  # The numbers of segments at which a placement that was not found is looked for again.


@dataclass(eq=False)
class Placement:
    """Where a camera stood during some segments."""

    video: Video
    location: Location | None
    segments: list[Stretch] = field(default_factory=list)
    scene: Scene | None = None
    """Its latest background, while it may yet gain segments."""
    given: tuple[float, ...] | None = None
    estimate: Estimate | None = None
    """Once it is refined."""

    @property
    def found(self) -> bool:
        return self.location is not None and self.location.found


class Pool:
    def __init__(
        self,
        video: Video,
        arm: ArmParameters,
        freedom: Freedom | None,
        known: Sequence[Placement] = (),
        guesses: Sequence[CameraParameters] = (),
    ) -> None:
        """Without `freedom`, the arm's terms are settled. The `known` placements start with no segments.

        `guesses` are tried where no placement suggests a camera.
        """
        self.video, self._arm, self._freedom, self._guesses = video, arm, freedom, guesses
        self._known = [replace(x, segments=[]) for x in known]
        self._placements, self._recent = list(self._known), self._known[:0]

    @property
    def placements(self) -> list[Placement]:
        return [x for x in self._placements if x.segments]

    def add(self, episode: int) -> None:
        for segment in self.video.segments(episode):
            scene = self.video.scene(episode, segment.frames.start)
            placement = self._place(segment, scene)
            placement.segments.append(segment)
            if not segment.still:
                continue
            placement.scene, self._recent = scene, [placement, *(x for x in self._recent if x is not placement)]
            if len(self._recent) > _RECENT and (oldest := self._recent.pop()) not in self._known:
                oldest.scene = None
            if not placement.found and len(placement.segments) in _RETRIES:
                placement.location = self._locate(placement.segments, [])

    def _place(self, segment: Stretch, scene: Scene) -> Placement:
        """The arm decides, since a camera may ride on the robot's cart. Where it says little, the background does."""
        clip, given = self.video.clip([segment], LEAST_FRAMES), self.video.given_terms(segment)
        guesses: list[tuple[bool, int, CameraParameters]] = []
        for placement, match in self._candidates(given, scene if segment.still else None):
            unmoved = match is not None and not match.shift
            if placement.location is None or not placement.found:
                agrees = None
            else:
                loose = unmoved or (match is None and self._freedom is not None)
                agrees = _agrees(placement.location, clip, *(_LOOSE if loose else _STRICT))
                camera = placement.location.camera
                guesses.append((match is None, len(guesses), camera if match is None else _turned(camera, match)))
            if agrees or (agrees is None and unmoved):
                return placement
        location = self._locate([segment], [x for *_, x in sorted(guesses)[:2]]) if segment.still else None
        self._placements.append(Placement(self.video, location, given=given))
        return self._placements[-1]

    def _candidates(
        self, given: tuple[float, ...] | None, scene: Scene | None
    ) -> Iterator[tuple[Placement, Match | None]]:
        """The placements to try, each with its background's match. The largest come first, so that none splinters."""

        @cache
        def match(placement: Placement) -> Match | None:
            return match_scenes(placement.scene, scene) if placement.scene and scene else None

        unmoved = [x for x in self._recent[:1] if (own := match(x)) is not None and not own.shift]
        candidates = [x for x in dict.fromkeys(unmoved + self._known + self._recent) if x.given == given]
        return ((x, match(x)) for x in sorted(candidates, key=lambda x: not x.found))

    def _locate(self, segments: Sequence[Stretch], guesses: Sequence[CameraParameters]) -> Location | None:
        clips = self.video.flow_clips(segments, SEARCH_FRAMES)
        locator = Locator(self._arm, self._freedom, self.video.given_terms(segments[0]), *clips)
        return locator.locate(
            [*(guesses or self._guesses), *self.video.stored_cameras(segments[0])], seed=len(segments)
        )


def _agrees(location: Location, clip: Clip, slack: float, least_agreement: float) -> bool | None:
    """Whether the arm is where this camera would show it. None if too little of it shows to tell."""
    held = Prior(location.camera.terms, np.zeros_like(location.camera.terms))
    start = Bundle(location.arm, [View("", location.camera, clip)])
    fitted = adjust(start, Priors({"": held}), [(JUDGING_WIDTH, (2, 1.5, 1))])
    if (lines := fitted.contours[0]).evidence < _LEAST_EVIDENCE:
        # An arm that should be in plain view, and has no edges, is not there.
        return None if lines.moving.sum() < 10 * _LEAST_EVIDENCE else False
    size = location.arm.trajectory.size * np.exp(location.camera.terms[Term.FOCAL]) / np.median(lines.points[:, 2])
    return fitted.shift <= slack * max(_SAME_PIXELS, _SAME_SHAPES * size) and lines.agreement >= least_agreement


def _turned(camera: CameraParameters, match: Match) -> CameraParameters:
    """The camera, turned on the spot as the background says."""
    before, after = (camera.rays(x, match.size) for x in (match.before, match.after))
    turn = Rotation.align_vectors(*(x / np.linalg.norm(x, axis=1, keepdims=True) for x in (after, before)))[0]
    return replace(camera, camera_from_base=rigid(turn.as_matrix()) @ camera.camera_from_base)
