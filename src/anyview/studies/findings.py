"""From cells to arms, and from arms to verdicts."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

import numpy as np
from scipy import stats

from anyview.evaluation.intervals import wilson_interval
from anyview.studies.cells import Outcome

Verdict = Literal["held", "did not hold", "too close to call", "not run"]
Arm = tuple[str, str]
"""A condition and an arm's name."""
_BETWEEN_SEEDS = 0.1  # About how far one training run's success lies from another's. One seed's interval omits it.


@dataclass(frozen=True)
class Finding:
    claim: str
    verdict: Verdict
    evidence: str


@dataclass(frozen=True)
class Margin:
    """A difference, with its 95% interval."""

    value: float
    low: float
    high: float

    def above(self, bound: float) -> Verdict:
        return "held" if self.low > bound else "did not hold" if self.high < bound else "too close to call"

    def within(self, bound: float) -> Verdict:
        inside, outside = max(-self.low, self.high) <= bound, max(self.low, -self.high) > bound
        return "held" if inside else "did not hold" if outside else "too close to call"

    def __str__(self) -> str:
        return f"{100 * self.value:+.1f} ({100 * self.low:+.1f} to {100 * self.high:+.1f})"


def summarise(outcome: Outcome) -> list[dict[str, Any]]:
    """Each pair of a `condition` and an `arm`, over its training seeds and tasks."""
    arms = []
    for condition, arm in dict.fromkeys((run["condition"], run["arm"]) for run in outcome.training):
        runs, tests = (select(x, condition, arm) for x in (outcome.training, outcome.results))
        row = {"condition": condition, "arm": arm, "seeds": len(_by(runs, "seed")), "aux_loss": runs[0]["aux_loss"]}
        for name in ("loss", "held_out_loss"):
            row[name] = None if runs[0][name] is None else fmean(run[name] for run in runs)
        row["cpu_seconds"] = sum(part["cpu_seconds"] for part in runs + tests)
        if tests:
            row |= pooled(tests) | {"by_seed": [pooled(x)["success_rate"] for x in _by(tests, "train_seed").values()]}
            row["by_task"] = {task: pooled(own) for task, own in _by(tests, "task").items()}
        arms.append(row)
    return arms


def pooled(tests: list[dict[str, Any]]) -> dict[str, Any]:
    episodes = sum(test["episodes"] for test in tests)
    successes = sum(round(test["success_rate"] * test["episodes"]) for test in tests)
    interval = list(wilson_interval(successes, episodes))
    return {"success_rate": successes / episodes, "interval": interval, "episodes": episodes}


def _by(rows: list[dict[str, Any]], key: str) -> dict[Any, list[dict[str, Any]]]:
    return {value: [row for row in rows if row[key] == value] for value in dict.fromkeys(row[key] for row in rows)}


def select(rows: list[dict[str, Any]], condition: str, arm: str) -> list[dict[str, Any]]:
    return [row for row in rows if (row["condition"], row["arm"]) == (condition, arm)]


def success_margin(outcome: Outcome, *terms: tuple[float, str, str]) -> Margin:
    """A weighted sum of arms' success, given as (weight, condition, arm), over the seeds that they all have.

    Arms with one seed share their scenes and labs, so the sum is taken seed by seed. Its interval is the wider of two:
    Student's over the seeds, and the one that the episode counts alone would give.
    """
    by_seed = (_by(select(outcome.results, *names), "train_seed") for _, *names in terms)
    arms = [{seed: pooled(tests) for seed, tests in own.items()} for own in by_seed]
    seeds = sorted(set.intersection(*map(set, arms)))
    weights = np.array([term[0] for term in terms])
    rates, counts = (
        np.array([[arm[seed][key] for arm in arms] for seed in seeds]) for key in ("success_rate", "episodes")
    )
    shrunk = (rates * counts + 1).sum(0) / (counts + 2).sum(0)  # So that 0% and 100% are not certain.
    by_episodes = 1.96 * np.sqrt(weights**2 @ (shrunk * (1 - shrunk) / counts.sum(0)))
    return margin_over_seeds(rates @ weights, float(by_episodes))


@dataclass(frozen=True)
class Claim:
    """That a weighted sum of arms' success is above `bound`."""

    text: str
    weights: Mapping[Arm, float]
    bound: float = 0.0

    def judge(self, outcome: Outcome) -> Finding:
        if (margin := self._margin(outcome)) is None:
            return Finding(self.text, "not run", "It needs --size full.")
        against = f", against {100 * self.bound:.0f}" * bool(self.bound)
        return Finding(self.text, margin.above(self.bound), f"{margin} points{against}.")

    def is_close(self, outcome: Outcome) -> bool:
        """Whether, after one seed, another might give another verdict."""
        margin = self._margin(outcome)
        return margin is not None and margin.low - _BETWEEN_SEEDS < self.bound < margin.high + _BETWEEN_SEEDS

    def _margin(self, outcome: Outcome) -> Margin | None:
        if not all(select(outcome.results, *arm) for arm in self.weights):
            return None
        return success_margin(outcome, *((weight, *arm) for arm, weight in self.weights.items()))


def beats(text: str, better: Arm, worse: Arm) -> Claim:
    return Claim(text, {better: 1, worse: -1})


def widens(text: str, better: str, worse: str, more_in: str, less_in: str) -> Claim:
    """That one arm's lead over another is greater in one condition than in another."""
    return Claim(text, {(more_in, better): 1, (more_in, worse): -1, (less_in, better): -1, (less_in, worse): 1})


def margin_over_seeds(values: np.ndarray, least_half_width: float = 0.0) -> Margin:
    by_seeds = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)) if len(values) > 1 else 0.0
    mean, half = float(values.mean()), max(by_seeds, least_half_width)
    return Margin(mean, mean - half, mean + half)
