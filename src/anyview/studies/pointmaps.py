"""The studies of "See like a Robot" (arXiv 2607.11498, v1)."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from anyview.errors import AnyviewError
from anyview.sim.settings import SimSettings
from anyview.studies.cells import Cell
from anyview.studies.data import Recording, Replay
from anyview.studies.findings import Claim, beats, widens
from anyview.studies.papers import SMALL_STEPS, TEST_EPISODES, Paper, Variant
from anyview.studies.settings import StudySettings
from anyview.training.settings import TrainSettings

_DEMONSTRATIONS, _SIDE = 50, 224
_PRETRAINED = {"pi05": ("lerobot/pi05_base", 20_000), "smolvla": ("lerobot/smolvla_base", 60_000)}
_OPTIONS = {"chunk_size": 50, "n_action_steps": 25, "optimizer_lr": 1e-4}


def _cell(variant: Variant, settings: StudySettings, seed: int) -> Cell:
    """The real-robot study, which names its number of demonstrations, is always in the built-in simulator."""
    world = SimSettings(**{"cameras": "wide", "episodes": _DEMONSTRATIONS, **variant.data})
    world = replace(world, episodes=settings.demonstrations or world.episodes)
    test = replace(world, episodes=settings.episodes or TEST_EPISODES, **variant.test)
    train = TrainSettings(**variant.train, seed=seed)
    if settings.size == "small":
        settings.refuse_dataset()
        train = replace(train, policy="compact", steps=settings.steps or SMALL_STEPS)
        return Cell(variant.labels, Recording("lift", world), train, [test])

    start_from, steps = _PRETRAINED[train.policy] if train.policy else (None, 30_000)
    train = replace(train, policy=train.policy or "smolvla", start_from=start_from, batch_size=64)
    train = replace(train, steps=settings.steps or steps)
    options = _OPTIONS | {"scheduler_decay_steps": steps, "scheduler_warmup_steps": steps // 20}
    options |= {"freeze_vision_encoder": False, "train_expert_only": False}
    if "episodes" in variant.data:
        options |= {"chunk_size": 20, "n_action_steps": 10}
        return Cell(variant.labels, Recording("lift", world, side=_SIDE), train, [test], options)
    if settings.dataset is None:
        raise AnyviewError(
            "At full size this study needs --dataset: a folder with RoboCasa's .hdf5 file for each task."
        )
    data = Replay(Path(settings.dataset), f"{world.cameras},wrist", _SIDE, world.episodes)
    test = replace(test, cameras=f"{test.cameras},wrist", episodes=settings.episodes or _DEMONSTRATIONS)
    return Cell(variant.labels, data, train, [test], options)


_PAPER = Paper(
    _cell,
    {
        "small": "The paper trains a VLA on RoboCasa's 24 tasks. Here `compact` learns Lift for 2,000 steps at 96 "
        "pixels, from as many demonstrations as the paper has for one task, with its auxiliary loss in every arm. "
        "Wherever a map shares the colour's grid, its attention also pools the map's raw values, which the paper's "
        "hosts do not.",
        "full": "The ablations run in SmolVLA from its plain VLM, where the paper has a policy from PaliGemma. There "
        "is one third-person camera beside the wrist's, drawn from our camera sets, since the paper's ranges are not "
        "known. The point transformer is not pretrained, and the real-robot study runs on the built-in simulator's "
        "Lift.",
    },
    "a GPU with 80 GB, the extras smolvla, pi05 and robosuite, RoboCasa with its assets, and --dataset with its 24 "
    "files of human demonstrations. The pretrained arms need lerobot/pi05_base, its gated tokenizer and "
    "lerobot/smolvla_base",
)

_RGB: dict[str, Any] = {"geometry": "rgb"}
_RAYS = {"geometry": "rays", "encoder": "late", "origin": "base"}
_POINTMAP = {"geometry": "pointmap", "encoder": "tower"}
_FROM_BASE = _POINTMAP | {"origin": "base"}
_FIXED, _MOVING = "fixed test camera", "randomized test camera"
_AT_FIXED = {"cameras": "fixed"}


def _pair(condition: str, rgb: float | None, pointmap: float | None, **more: Any) -> list[Variant]:
    host = more.pop("train", {})
    return [
        Variant(condition, "RGB", rgb, _RGB | host, **more),
        Variant(condition, "pointmap", pointmap, _POINTMAP | host, **more),
    ]


def _helps(where: str, condition: str) -> Claim:
    return beats(f"Pointmaps beat RGB {where}", (condition, "pointmap"), (condition, "RGB"))


def _ablation(name: str, published: float, train: dict[str, Any]) -> Variant:
    return Variant(_FIXED, name, published, train, test=_AT_FIXED)


def _ranks(better: str, worse: str) -> Claim:
    verb = "beat" if better.startswith("rays") else "beats"
    return beats(f"{better[0].upper()}{better[1:]} {verb} {worse}", (_FIXED, better), (_FIXED, worse))


_VARIATION = _PAPER.study(
    "view-variation",
    "Pointmaps against the variation of the training views",
    "Each policy is trained and tested on one camera set: `fixed` for no variation, `front` for low and `wide` for "
    "high.",
    [
        *_pair("none", 34.5, 37.6, data={"cameras": "fixed"}),
        *_pair("low", None, None, data={"cameras": "front"}),
        *_pair("high", 24.9, 35.8),
    ],
    [
        beats("RGB does worse as the views vary", ("none", "RGB"), ("high", "RGB")),
        _helps("with no variation", "none"),
        _helps("with high variation", "high"),
        widens("The pointmap's lead grows with the variation", "pointmap", "RGB", "high", "none"),
    ],
)
_INPUT = _PAPER.study(
    "3d-input",
    "Which 3D input?",
    "Trained on `wide` and tested on `fixed`. Rays and points are measured from the base.",
    [
        _ablation("RGB", 27.9, _RGB),
        _ablation("rays", 28.7, _RAYS),
        _ablation("rays with depth", 31.6, _RAYS | {"ray_depth": True}),
        _ablation("pointmap", 34.7, _FROM_BASE),
    ],
    [_ranks("rays", "RGB"), _ranks("rays with depth", "rays"), _ranks("pointmap", "rays with depth")],
)
_ENCODER = _PAPER.study(
    "pointmap-encoder",
    "Which encoder for the points, and which fusion?",
    "Trained on `wide` and tested on `fixed`. Points are measured from the base.",
    [
        _ablation("point MLP", 24.2, _FROM_BASE | {"encoder": "point-mlp"}),
        _ablation("point transformer", 32.8, _FROM_BASE | {"encoder": "point-transformer"}),
        _ablation("concatenated pointmap", 30.7, _FROM_BASE | {"encoder": "tower-concat"}),
        _ablation("added pointmap", 34.7, _FROM_BASE),
    ],
    [_ranks("added pointmap", other) for other in ("point MLP", "point transformer", "concatenated pointmap")],
)
_ORIGIN = _PAPER.study(
    "origin",
    "Points from the base, or from the gripper?",
    "Trained on `wide`, and tested on `fixed` and on `wide`.",
    [
        _ablation("RGB", 27.9, _RGB),
        _ablation("base origin", 34.7, _FROM_BASE),
        _ablation("gripper origin", 36.9, _POINTMAP),
        Variant(_MOVING, "RGB", 25.8, _RGB),
        Variant(_MOVING, "base origin", 32.7, _FROM_BASE),
        Variant(_MOVING, "gripper origin", 36.6, _POINTMAP),
    ],
    [
        _ranks("gripper origin", "base origin"),
        widens("Its lead grows when the test camera moves", "gripper origin", "base origin", _MOVING, _FIXED),
    ],
)
_THREE: dict[str, Any] = {"data": {"cameras": "front", "poses": 3, "episodes": 180}, "train": {"policy": "pi05"}}
_UNSEEN = _PAPER.study(
    "unseen-camera",
    "Three training cameras, and a new one",
    "The paper's real-robot study: 180 demonstrations from three poses of `front`, tested at those and at new ones.",
    [*_pair("seen", 73.3, 78.3, **_THREE), *_pair("unseen", 55.0, 66.7, **_THREE, test={"lab": 1, "poses": 100})],
    [
        _helps("at a seen camera", "seen"),
        _helps("at an unseen camera", "unseen"),
        widens("The pointmap's lead is greater at an unseen camera", "pointmap", "RGB", "unseen", "seen"),
    ],
)
_ROBOCASA = _PAPER.study(
    "robocasa",
    "Pretrained VLAs with and without pointmaps",
    "π0.5 and SmolVLA are fine-tuned on RoboCasa's 24 tasks. The small size has only `compact` on Lift from `wide`.",
    [
        *_pair("π0.5", 55.3, 62.9, train={"policy": "pi05"}, sizes=("full",)),
        *_pair("SmolVLA", 37.2, 41.4, train={"policy": "smolvla"}, sizes=("full",)),
        *_pair("compact", None, None, sizes=("small",)),
    ],
    [_helps("in π0.5 on RoboCasa", "π0.5"), _helps("in SmolVLA on RoboCasa", "SmolVLA")],
)
POINTMAP_STUDIES = (_VARIATION, _INPUT, _ENCODER, _ORIGIN, _UNSEEN, _ROBOCASA)
