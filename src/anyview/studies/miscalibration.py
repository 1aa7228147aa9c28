"""Does ΔM make up for wrong calibration, and does self-calibration?"""

from dataclasses import replace
from typing import Any

from anyview.sim.settings import SimSettings
from anyview.studies.cells import Cell, Outcome
from anyview.studies.data import Recording
from anyview.studies.findings import Finding, success_margin
from anyview.studies.settings import StudySettings
from anyview.studies.study import Study
from anyview.training.settings import TrainSettings

_LABS = 6
_SMALL_STEPS = 3000
_TRUE, _PER_LAB, _PER_EPISODE = "true calibration", "wrong per lab", "wrong per episode"
_NONE = "no stored poses"
_ERRORS = {_TRUE: None, _PER_LAB: "lab:10,5", _PER_EPISODE: "episode:10,5", _NONE: "missing"}
_OURS = "self-calibrated"
_FLAT, _PLAIN, _DELTA, _RIGID, _HEAD = "2D", "3D RoPE", "ΔM", "rigid correction", "gripper head"
_ARMS: dict[str, dict[str, Any]] = {
    _FLAT: {"geometry": "rgb"},
    _PLAIN: {"geometry": "rope"},
    _DELTA: {"geometry": "rope-delta"},
    _RIGID: {"geometry": "rope-delta", "correction": "rigid"},
    _HEAD: {"geometry": "rope", "gripper_head": True},
    _OURS: {"geometry": "rope"},
}
_WRONG = (_PLAIN, _DELTA, _RIGID, _HEAD)
# The 2D baseline reads no calibration, so one set of runs serves every condition.
_TABLE = {_TRUE: (_FLAT, _PLAIN), _PER_LAB: _WRONG, _PER_EPISODE: (*_WRONG, _OURS), _NONE: (_OURS,)}
_NOTHING, _CLOSE = 0.1, 0.03


def _cells(settings: StudySettings) -> list[Cell]:
    settings.refuse_dataset()
    cells, steps = [], settings.steps or (_SMALL_STEPS if settings.size == "small" else None)
    for seed in range(settings.seeds or 1):
        for condition, arms in _TABLE.items():
            world = SimSettings(cameras="front", labs=_LABS, lab=_LABS * (1 + seed), seed=seed)
            world = replace(world, miscalibration=_ERRORS[condition])
            for arm in arms:
                demonstrations = replace(world, episodes=settings.demonstrations or 1)
                data = Recording("lift", demonstrations, self_calibrated=arm == _OURS)
                train = TrainSettings(policy="flowmatch", size=settings.size, steps=steps, seed=seed, crop=1.0)
                test = replace(world, episodes=settings.episodes or 1)
                cells.append(Cell({"condition": condition, "arm": arm}, data, replace(train, **_ARMS[arm]), [test]))
    return cells


def _findings(outcome: Outcome) -> list[Finding]:
    def gain(condition: str, arm: str, over: tuple[str, str]) -> Any:
        return success_margin(outcome, (1, condition, arm), (-1, *over))

    lost, won = gain(_TRUE, _PLAIN, (_PER_LAB, _PLAIN)), gain(_PER_LAB, _DELTA, (_PER_LAB, _PLAIN))
    past_half = success_margin(outcome, (1, _PER_LAB, _DELTA), (-0.5, _PER_LAB, _PLAIN), (-0.5, _TRUE, _PLAIN))
    over_flat, per_episode = gain(_PER_LAB, _DELTA, (_TRUE, _FLAT)), gain(_PER_EPISODE, _DELTA, (_PER_EPISODE, _PLAIN))
    return [
        Finding(
            "ΔM recovers most of what per-lab error costs",
            past_half.above(0),
            f"The error costs {lost} points, and ΔM wins back {won}.",
        ),
        Finding("Under per-lab error, ΔM beats the 2D baseline", over_flat.above(0), f"By {over_flat} points."),
        Finding(
            f"ΔM recovers nothing under per-episode error, taken as within {100 * _NOTHING:.0f} points",
            per_episode.within(_NOTHING),
            f"It changes success by {per_episode} points.",
        ),
        *(
            Finding(
                f"Ours, {condition}: self-calibration comes within {100 * _CLOSE:.0f} points of true calibration",
                (change := gain(condition, _OURS, (_TRUE, _PLAIN))).above(-_CLOSE),
                f"It differs by {change} points.",
            )
            for condition in (_PER_EPISODE, _NONE)
        ),
    ]


MISCALIBRATION = Study(
    "miscalibration",
    "3D RoPE and ΔM under wrong calibration",
    f"The flowmatch policy learns Lift in {_LABS} labs, each with its own camera placement and colours, and is tested "
    "on new episodes in the same labs. Reported poses are wrong by exactly 10° and 5 cm, in training and at test. "
    "Every arm of a condition has the same data and steps, and each seed has labs of its own. The random crop is off, "
    "since it holds the 2D baseline back. The self-calibrated arm is plain 3D RoPE after `calibrate --apply`, tested "
    "with the tracker and its calibration movement; its robot model is off by up to 3 mm.",
    StudySettings(demonstrations=300, episodes=102, seeds=3, size="small"),
    _cells,
    _findings,
)
