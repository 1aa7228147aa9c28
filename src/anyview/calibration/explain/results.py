"""Explanations in the terms of a calibration: the stored poses that are right, and the terms with their errors."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from anyview.calibration.explain.causes import PLACES, SLIGHT_POSE, SPREADS
from anyview.calibration.explain.setups import TWIST, ZEROS
from anyview.calibration.explain.survey import Explanation, Explanations
from anyview.calibration.icp.locate import MOST_ERRORS
from anyview.calibration.methods.episodes import whole
from anyview.calibration.terms.gaussian import Prior, posterior
from anyview.calibration.terms.posterior import ZERO
from anyview.cameras.calibration import Estimate, Group, Measured
from anyview.geometry.poses import standard_errors
from anyview.importers.source import Source

_MOST_SUMMED = 6  # More episodes of one task repeat the same errors.


def kept_groups(recording: Source, camera: str, explained: Explanations) -> list[Group]:
    """Return a group for each stored pose that is right, and of which the arm shows enough to vouch for it."""
    poses, groups = defaultdict[bytes, dict[int, Explanation]](dict), []
    for (name, episode), one in sorted(explained.items(), key=lambda x: x[0]):
        if name == camera and one.keeps_pose:
            poses[one.setup.base_from_camera.round(5).tobytes()][episode] = one
    for by_episode in poses.values():
        own = list(by_episode.values())
        covariance = np.linalg.inv(_information(own)[:TWIST, :TWIST] + np.eye(TWIST)) + np.diag(SLIGHT_POSE**2)
        if np.less(uncertainty := standard_errors(covariance), MOST_ERRORS[own[0].basis]).all():
            residual, agreement = np.median([(x.linearised.residual, x.linearised.agreement) for x in own], axis=0)
            estimate = Estimate(own[0].setup.base_from_camera, None, residual, uncertainty, agreement, kept=True)
            groups.append(Group(estimate, whole(recording, list(by_episode)), own[0].basis))
    return groups


def offsets_by_episode(explained: Explanations, episodes: int) -> np.ndarray:
    """Return the (episodes joints) zeros. An episode that is not explained gets those of the nearest that is."""
    known = {episode: x.setup.terms[ZEROS] for (_, episode), x in explained.items()}
    numbers = np.array(sorted(known))
    return np.stack([known[numbers[np.abs(numbers - x).argmin()]] for x in range(episodes)])


def term_errors(explanations: Sequence[Explanation]) -> np.ndarray:
    """Return the terms' standard errors: as fitted, or for one that was held, as it would be with all of them free."""
    spreads = np.tile(ZERO, (len(fitted := explanations[-1].deviations), 1))
    spreads[list(PLACES.values())] = [SPREADS[fault] for fault in PLACES]
    prior = Prior(0 * fitted, spreads[:, 0])
    free = np.diag(posterior(_information(explanations)[TWIST:, TWIST:], prior.mean, prior)[1])
    return np.sqrt(np.where(fitted > 0, fitted**2, free) + spreads[:, 1] ** 2)


def measured(explanations: Sequence[Explanation], place: int) -> Measured:
    """Return one term of the last of these, with its standard error."""
    return Measured(float(explanations[-1].setup.terms[place]), float(term_errors(explanations)[place]))


def _information(explanations: Sequence[Explanation]) -> np.ndarray:
    return np.sum([x.linearised.information for x in explanations[-_MOST_SUMMED:]], axis=0)
