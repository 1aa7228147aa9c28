"""Our default recipe against the three published methods, from side views and from one badly calibrated tripod."""

from dataclasses import replace
from typing import Any

from anyview.sim.settings import SimSettings
from anyview.studies.cells import Cell, Outcome
from anyview.studies.data import Recording
from anyview.studies.findings import Arm, Claim, Finding, pooled, select
from anyview.studies.papers import SMALL_STEPS, TEST_EPISODES
from anyview.studies.settings import StudySettings
from anyview.studies.study import Study
from anyview.training.settings import TrainSettings

_OURS = "ours"
_RIVALS: dict[str, dict[str, Any]] = {
    "rays": {"geometry": "rays", "origin": "base"},
    "pointmap": {"geometry": "pointmap"},
    "3D RoPE with ΔM": {"policy": "flowmatch", "geometry": "rope-delta"},
}
_ARMS = {_OURS: {}, **_RIVALS}
_TASKS, _OTHER_TASKS = ("lift", "can", "push"), ("square", "lift-upright", "roll-ball")
_WRONG, _EXACT, _OTHER = "wrong poses", "exact poses", "other tasks"
_OWN = ", own camera"
_DEFAULTS = StudySettings(size="small", demonstrations=200, episodes=TEST_EPISODES, seeds=3)


def _cell(labels: Arm, data: Recording, test_cameras: str, settings: StudySettings, seed: int) -> Cell:
    steps = settings.steps or (SMALL_STEPS if settings.size == "small" else 20_000)
    train = TrainSettings(**_ARMS[labels[1]], size=settings.size, steps=steps, seed=seed)
    test = replace(data.settings, cameras=test_cameras, episodes=settings.episodes or 1)
    return Cell(dict(zip(("condition", "arm"), labels, strict=True)), data, train, [test])


def _recording(task: str, settings: StudySettings, self_calibrated: bool = False, **world: Any) -> Recording:
    settings.refuse_dataset()
    demonstrations = SimSettings(episodes=settings.demonstrations or 1, **world)
    return Recording(
        task, demonstrations, self_calibrated=self_calibrated, side=224 if settings.size == "full" else None
    )


def _best_rival(outcome: Outcome, condition: str) -> Arm:
    """By the first seed, which they all have."""
    first = [result for result in outcome.results if result["train_seed"] == 0]
    return condition, max(_RIVALS, key=lambda arm: pooled(select(first, condition, arm))["success_rate"])


def _tripod_cells(settings: StudySettings) -> list[Cell]:
    cells = []
    for seed in range(settings.seeds or 1):
        for condition, tasks, arms in [
            (_WRONG, _TASKS, _ARMS),
            (_EXACT, _TASKS, _ARMS),
            (_OTHER, _OTHER_TASKS, [_OURS]),
        ]:
            error = None if condition == _EXACT else "episode:5,3"
            for task in tasks:
                for arm in arms:
                    repaired = arm == _OURS and error is not None
                    data = _recording(task, settings, repaired, cameras="fixed", depth_noise=True, miscalibration=error)
                    cells.append(_cell((condition, arm), data, "wide", settings, seed))
                    cells += [_cell((condition + _OWN, arm), data, "fixed", settings, seed)] * (
                        arm == _OURS and condition != _OTHER
                    )
    return cells


def _tripod_repeated(outcome: Outcome) -> list[Arm]:
    return [arm for x in (_WRONG, _EXACT) for arm in [(x, _OURS), (x + _OWN, _OURS), _best_rival(outcome, x)]]


def _tripod_findings(outcome: Outcome) -> list[Finding]:
    claims = []
    for condition in (_WRONG, _EXACT):
        ours, rival = (condition, _OURS), _best_rival(outcome, condition)
        claims += [
            Claim(f"With {condition}, ours averages at least 80%", {ours: 1}, 0.8),
            Claim("It keeps 90% of its own-camera success", {ours: 1, (condition + _OWN, _OURS): -0.9}),
            Claim(f"It fails at most half as often as the best rival, {rival[1]}", {ours: 1, rival: -0.5}, 0.5),
        ]
    return [claim.judge(outcome) for claim in claims]


def _side_cells(settings: StudySettings) -> list[Cell]:
    data = _recording("lift", settings, cameras="front")
    seeds, sets = range(settings.seeds or 1), ("front", "side")
    return [_cell((cameras, arm), data, cameras, settings, seed) for seed in seeds for cameras in sets for arm in _ARMS]


def _side_repeated(outcome: Outcome) -> list[Arm]:
    return [(cameras, arm) for cameras in ("front", "side") for arm in (_OURS, _best_rival(outcome, "side")[1])]


def _side_findings(outcome: Outcome) -> list[Finding]:
    rival = _best_rival(outcome, "side")[1]
    claims = [
        Claim("From the side, ours succeeds at least 80% of the time", {("side", _OURS): 1}, 0.8),
        Claim(f"There it beats the best rival, {rival}", {("side", _OURS): 1, ("side", rival): -1}),
        Claim(
            "From the front, it gives up under 3 points to that rival",
            {("front", _OURS): 1, ("front", rival): -1},
            -0.03,
        ),
    ]
    return [claim.judge(outcome) for claim in claims]


_WHO = (
    "Ours is what `anyview train` does by default. Rays and pointmaps run in the same host, `compact`, with the same "
    "auxiliary loss, and 3D RoPE with ΔM in `flowmatch`. All get the same demonstrations and steps. Our view was tuned "
    "on `lift`, `can` and `push`, and the others keep the settings that they were given on `lift`."
)
ONE_TRIPOD = Study(
    "one-tripod",
    "One tripod, and no good calibration",
    "Policies learn `lift`, `can` and `push` from the `fixed` camera and are tested on `wide`, with depth noise. "
    "Under wrong poses, each episode's is off by its own 5° and 3 cm. Ours then trains after `calibrate --apply`, and "
    "is tested with the tracker and its calibration movement; its robot model is off by up to 3 mm. The other tasks "
    f"have wrong poses too. {_WHO}",
    _DEFAULTS,
    _tripod_cells,
    _tripod_findings,
    _tripod_repeated,
)
SIDE_VIEWS = Study(
    "side-views",
    "From the side",
    "Policies learn Lift from `front` and are tested there and on `side`, with exact calibration and clean depth. "
    f"{_WHO}",
    _DEFAULTS,
    _side_cells,
    _side_findings,
    _side_repeated,
)
