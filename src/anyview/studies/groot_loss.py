"""Do 3D positions, with ΔM or without, change GR00T's loss?"""

from pathlib import Path

import numpy as np

from anyview.encoders import GeometryName
from anyview.sim.settings import SimSettings
from anyview.studies.cells import Cell, Outcome
from anyview.studies.data import Recording
from anyview.studies.findings import Finding, margin_over_seeds, select
from anyview.studies.settings import StudySettings
from anyview.studies.study import Study
from anyview.training.settings import TrainSettings

_ARMS: dict[str, GeometryName] = {"2D": "rgb", "3D": "rope", "3D with ΔM": "rope-delta"}
_CONDITION = "as recorded"
_SAME = 0.05


def _cells(settings: StudySettings) -> list[Cell]:
    simulated = Recording("lift", SimSettings(cameras="front", episodes=settings.demonstrations or 1))
    return [
        Cell(
            {"condition": _CONDITION, "arm": arm},
            simulated if settings.dataset is None else Path(settings.dataset),
            TrainSettings(
                policy="groot",
                geometry=geometry,
                per_layer=geometry == "rope-delta",
                size=settings.size,
                steps=settings.steps,
                batch_size=64 if settings.size == "full" else 16,
                seed=seed,
            ),
        )
        for seed in range(settings.seeds or 1)
        for arm, geometry in _ARMS.items()
    ]


def _findings(outcome: Outcome) -> list[Finding]:
    findings = []
    for name, key in [("training", "loss"), ("held-out", "held_out_loss")]:
        losses = {arm: [run[key] for run in select(outcome.training, _CONDITION, arm)] for arm in _ARMS}
        for arm in list(_ARMS)[1:] if None not in losses["2D"] else ():
            changes = np.divide(losses[arm], losses["2D"]) - 1
            change = margin_over_seeds(changes)
            verdict = change.within(_SAME) if len(changes) > 1 else "too close to call"
            claim = f"{arm} reaches about the same {name} loss as 2D, taken as within {_SAME:.0%}"
            findings.append(Finding(claim, verdict, f"It differs by {change} per cent."))
    return findings


GROOT_LOSS = Study(
    "groot-loss",
    "GR00T's loss with 3D positions",
    "GR00T trains on the same data with no positions, with 3D RoPE, and with 3D RoPE and ΔM predicted before each "
    "layer. On 1,400 DROID episodes, the paper saw no difference. The small size is a tiny GR00T with random weights; "
    "the full size needs a GPU and access to nvidia/GR00T-N1.7-3B.",
    StudySettings(demonstrations=200, seeds=3, size="small"),
    _cells,
    _findings,
)
