"""Choose the causes that explain some episodes best for their free numbers, by the Bayesian evidence.

A cause is one kind of fault in one run of episodes. Each free number must raise the likelihood by more than it is
free to, so one joint's zero beats a camera's six numbers wherever it explains as much.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import block_diag, cho_factor, solve_triangular

from anyview.calibration.explain.setups import FOCAL, LATENCY, SCALE, TWIST, Linearised, Setup
from anyview.calibration.terms import posterior


class Fault(Enum):
    POSE = "pose"
    ZEROS = "joint zeros"
    LATENCY = "latency"
    SCALE = "depth scale"
    FOCAL = "focal length"


PLACES = {Fault.LATENCY: LATENCY, Fault.SCALE: SCALE, Fault.FOCAL: FOCAL}
# Standard deviations of a term that is off, and of one that is right, for which errors of the model and sensor pass.
SPREADS = {Fault.LATENCY: posterior.LATENCY, Fault.SCALE: posterior.LOG_SCALE, Fault.FOCAL: posterior.LOG_SCALE}
_POSES = [np.repeat(x, 3) for x in [(0.012, 0.008), (0.07, 0.05)]]  # Radians and metres: a poor fit, and a knock.
SLIGHT_POSE, _ANY_POSE = np.repeat((0.0015, 0.001), 3), np.repeat((0.2, 0.2), 3)
_ONE_ZERO = np.radians([5, 30])  # Zeroed by eye, and a horn that slipped.
_DRIFT = np.radians(0.1)  # Of a zero between episodes, as with backlash.
# The log odds against each cause beforehand, and against each of its ends lying between two episodes.
_ODDS = {Fault.POSE: (3, 1), Fault.ZEROS: (5, 2), Fault.LATENCY: (4, 4), Fault.SCALE: (4, 4), Fault.FOCAL: (4, 4)}
_DECISIVE = 3.0  # The logarithm of 20 to 1.
_BEAM, _MOST_CAUSES = 3, 14


@dataclass(frozen=True, eq=False)
class Sample:
    """One camera in one episode, linearised near its best fit."""

    camera: str
    episode: int
    linearised: Linearised
    anchor: Setup
    """What holds if nothing is at fault. Samples whose pose is not stored may share one."""
    stored: bool
    """Whether the anchor's pose is the stored one. Else it is free, at no cost."""


@dataclass(frozen=True, eq=False)
class Cause:
    fault: Fault
    camera: str | None
    episodes: frozenset[int]
    places: tuple[int, ...]
    """In a setup's step."""
    spread: np.ndarray
    odds: float = 0.0

    def touches(self, sample: Sample) -> bool:
        return self.camera in (None, sample.camera) and sample.episode in self.episodes

    def is_like(self, other: Cause) -> bool:
        """Whether the two blame the same part, in some episode."""
        same = (self.fault, self.camera) == (other.fault, other.camera)
        return same and bool(self.episodes & other.episodes) and bool(set(self.places) & set(other.places))


@dataclass(frozen=True, eq=False)
class Choice:
    causes: list[Cause]
    doubtful: list[Cause]
    """Those of them without which the samples can be explained about as well."""
    setups: list[Setup]
    """Each sample's, under the causes."""
    deviations: list[np.ndarray]
    """The standard errors of each one's terms, and 0 for those that are held."""


def choose(samples: Sequence[Sample], joints: Sequence[int], centre: np.ndarray, settled: int | None = None) -> Choice:
    """Find the likeliest causes. `joints` have zeros that may be off, and the episode `settled` has no fault."""
    starts = [x.linearised.setup.step_from(x.anchor, centre) for x in samples]
    information = block_diag(*(x.linearised.information for x in samples))
    pull = np.concatenate([x.linearised.pull for x in samples]) + information @ np.concatenate(starts)
    candidates, free = list(_candidates(samples, joints, settled)), list(_free_poses(samples))
    slight = np.hstack([_basis(x, samples) for x in _slight(samples, joints)])
    given = np.hstack([*(_basis(x, samples) for x in free), slight])
    bases = [_basis(x, samples) for x in candidates]

    gain = information @ given @ np.linalg.solve(np.eye(given.shape[1]) + given.T @ information @ given, given.T)
    tried = _search(bases, [x.odds for x in candidates], information - gain @ information, pull - gain @ pull)
    best = max(tried, key=tried.__getitem__)
    rivals = [x for x, evidence in tried.items() if evidence > tried[best] - _DECISIVE]
    causes = [candidates[i] for i in sorted(best)]
    doubtful = [x for x in causes if not all(any(x.is_like(candidates[i]) for i in rival) for rival in rivals)]

    basis = np.hstack([*(bases[i] for i in sorted(best)), given])
    covariance, own = np.linalg.inv(np.eye(basis.shape[1]) + basis.T @ information @ basis), -slight.shape[1]
    steps = np.split(basis[:, :own] @ (covariance @ basis.T @ pull)[:own], len(samples))
    variances = np.split(((basis[:, :own] @ covariance[:own, :own]) * basis[:, :own]).sum(1), len(samples))
    setups = []
    for sample, start, step in zip(samples, starts, steps, strict=True):
        near = sample.linearised.setup.moved(step - start, centre) if step[:TWIST].any() else sample.anchor
        setups.append(Setup(near.base_from_camera, sample.anchor.terms + step[TWIST:]))
    return Choice(causes, doubtful, setups, [np.sqrt(x[TWIST:]) for x in variances])


def _search(
    bases: list[np.ndarray], odds: list[float], information: np.ndarray, pull: np.ndarray
) -> dict[frozenset[int], float]:
    """Beam search over sets of causes. Returns the log posterior odds of each set that it tried."""
    basis = np.hstack([np.empty((len(pull), 0)), *bases])
    gram, pull = np.eye(basis.shape[1]) + basis.T @ information @ basis, basis.T @ pull
    columns = np.split(np.arange(len(pull)), np.cumsum([x.shape[1] for x in bases])[:-1])
    tried: dict[frozenset[int], float] = {frozenset(): 0.0}

    def evidence(chosen: frozenset[int]) -> float:
        if chosen not in tried:
            own = np.concatenate([columns[i] for i in chosen])
            root = cho_factor(gram[own][:, own], lower=True, check_finite=False)[0]
            whitened = solve_triangular(root, pull[own], lower=True, check_finite=False)
            tried[chosen] = whitened @ whitened / 2 - np.log(root.diagonal()).sum() - sum(odds[i] for i in chosen)
        return tried[chosen]

    @cache
    def grown(chosen: frozenset[int]) -> list[frozenset[int]]:
        return sorted((chosen | {i} for i in range(len(bases)) if i not in chosen), key=evidence)[-_BEAM:]

    best, beam = frozenset[int](), [frozenset[int]()]
    for _ in range(_MOST_CAUSES):
        beam = sorted({x for chosen in beam for x in grown(chosen)}, key=evidence)[-_BEAM:]
        if not beam or evidence(beam[-1]) < evidence(best):
            break
        best = beam[-1]
    while True:  # An early choice may have stood in for two later ones, so each is dropped and replaced in turn.
        fewer = [best - {i} for i in best]
        others = [x for own in fewer for x in (own, *grown(own))]
        others += [x for own in others if len(own) == len(best) and own != best for x in grown(own)[-1:]]
        if evidence(better := max([best, *others], key=evidence)) <= evidence(best):
            return tried
        best = better


def _candidates(samples: Sequence[Sample], joints: Sequence[int], settled: int | None) -> Iterator[Cause]:
    episodes, count = sorted({x.episode for x in samples}), len(samples[0].anchor.terms)
    zeros = tuple(TWIST + i for i in joints)
    for first, last in combinations_with_replacement(range(len(episodes)), 2):
        run, ends = frozenset(episodes[first : last + 1]), (first > 0) + (last < len(episodes) - 1)
        odds = {fault: own + ends * each for fault, (own, each) in _ODDS.items()}
        if settled in run:
            continue
        yield Cause(Fault.ZEROS, None, run, zeros, np.full(len(zeros), posterior.ZERO.wide), odds[Fault.ZEROS])
        for place, spread in ((place, x) for place in zeros for x in _ONE_ZERO):
            yield Cause(Fault.ZEROS, None, run, (place,), np.array([spread]), odds[Fault.ZEROS])
        for camera in dict.fromkeys(x.camera for x in samples if x.episode in run):
            for spread in _POSES:
                yield Cause(Fault.POSE, camera, run, tuple(range(TWIST)), spread, odds[Fault.POSE])
            for fault, place in PLACES.items():
                yield Cause(fault, camera, run, (TWIST + count + place,), np.array([SPREADS[fault].wide]), odds[fault])


def _free_poses(samples: Sequence[Sample]) -> Iterator[Cause]:
    for camera, anchor in dict.fromkeys((x.camera, x.anchor) for x in samples if not x.stored):
        episodes = frozenset(x.episode for x in samples if x.anchor is anchor)
        yield Cause(Fault.POSE, camera, episodes, tuple(range(TWIST)), _ANY_POSE)


def _slight(samples: Sequence[Sample], joints: Sequence[int]) -> Iterator[Cause]:
    """The errors that every recording has."""
    episodes, count = frozenset(x.episode for x in samples), len(samples[0].anchor.terms)
    zeros = tuple(TWIST + i for i in joints)
    yield Cause(Fault.ZEROS, None, episodes, zeros, np.full(len(zeros), posterior.ZERO.slight))
    for episode in episodes:
        yield Cause(Fault.ZEROS, None, frozenset([episode]), zeros, np.full(len(zeros), _DRIFT))
    for camera in dict.fromkeys(x.camera for x in samples):
        yield Cause(Fault.POSE, camera, episodes, tuple(range(TWIST)), SLIGHT_POSE)
        for fault, place in PLACES.items():
            yield Cause(fault, camera, episodes, (TWIST + count + place,), np.array([SPREADS[fault].slight]))


def _basis(cause: Cause, samples: Sequence[Sample]) -> np.ndarray:
    """How one standard deviation of each of a cause's numbers moves the samples' steps, laid end to end."""
    own = np.zeros((len(samples[0].linearised.pull), len(cause.places)))
    own[cause.places, range(len(cause.places))] = cause.spread
    return np.concatenate([own * cause.touches(x) for x in samples])
