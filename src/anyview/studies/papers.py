"""A paper's table or figure as a study: its arms, their published figures, and what the paper concludes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from anyview.studies.cells import Cell, Outcome
from anyview.studies.findings import Arm, Claim, Finding
from anyview.studies.settings import StudySettings
from anyview.studies.study import Study

SMALL_STEPS = 2000
TEST_EPISODES = 100


@dataclass(frozen=True, eq=False)
class Variant:
    """One arm, as what it changes of its paper's usual setting."""

    condition: str
    name: str
    published: float | None = None
    train: Mapping[str, Any] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)
    test: Mapping[str, Any] = field(default_factory=dict)
    """What the test changes of the demonstrations' world."""
    task: str = "lift"
    sizes: tuple[str, ...] = ("small", "full")

    @property
    def labels(self) -> dict[str, str]:
        return {"condition": self.condition, "arm": self.name}


@dataclass(frozen=True, eq=False)
class Paper:
    cell: Callable[[Variant, StudySettings, int], Cell]
    """From an arm, the settings and a training seed."""
    differences: Mapping[str, str]
    needs: str

    def study(self, name: str, title: str, about: str, variants: Sequence[Variant], claims: Iterable[Claim]) -> Study:
        """Seeds after the first go to the arms of the claims that the first leaves open, or decides narrowly."""
        claims = list(claims)

        def cells(settings: StudySettings) -> list[Cell]:
            own = [variant for variant in variants if settings.size in variant.sizes]
            return [self.cell(variant, settings, seed) for seed in range(settings.seeds or 1) for variant in own]

        def findings(outcome: Outcome) -> list[Finding]:
            return [claim.judge(outcome) for claim in claims]

        def repeated(outcome: Outcome) -> set[Arm]:
            return {arm for claim in claims if claim.is_close(outcome) for arm in claim.weights}

        published = {(x.condition, x.name): x.published for x in variants if x.published is not None}
        defaults = StudySettings(size="small", seeds=3)
        return Study(name, title, about, defaults, cells, findings, repeated, published, self.differences, self.needs)
