"""The studies of "Do You Know Where Your Camera Is?" (arXiv 2510.02268)."""

from dataclasses import replace
from typing import Any

from anyview.sim.settings import SimSettings
from anyview.studies.cells import Cell
from anyview.studies.data import Recording
from anyview.studies.findings import Claim, beats
from anyview.studies.papers import SMALL_STEPS, TEST_EPISODES, Paper, Variant
from anyview.studies.settings import StudySettings
from anyview.training.settings import TrainSettings

_DEMONSTRATIONS, _SIDE = 200, 256
_FROM_ROBOSUITE, _FROM_MANISKILL = ("lift", "can", "square"), ("push", "lift-upright", "roll-ball")
_HOSTS = {"act": "ACT", "diffusion": "Diffusion Policy", "smolvla": "SmolVLA"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "act": {
        "chunk_size": 30,
        "n_action_steps": 30,
        "dim_feedforward": 2048,
        "n_decoder_layers": 7,
        "pre_norm": True,
        "kl_weight": 1.0,
        "optimizer_lr": 2e-5,
        "optimizer_lr_backbone": 2e-5,
    },
    "diffusion": {
        "horizon": 32,
        "n_action_steps": 32,
        "n_obs_steps": 1,
        "drop_n_last_frames": 0,
        "backbone_repo": None,
        "use_group_norm": True,
        "optimizer_lr": 2e-5,
        "optimizer_weight_decay": 1e-4,
    },
    "smolvla": {
        "chunk_size": 30,
        "n_action_steps": 30,
        "freeze_vision_encoder": False,
        "train_expert_only": False,
        "optimizer_weight_decay": 1e-3,
        "scheduler_warmup_steps": 4500,
        "scheduler_decay_steps": 90_000,
    },
}
_SMALL_ACT_STEPS = 4000
_SMALL_ACT = {
    "narrow_widths": [16, 32, 48],
    "dim_model": 64,
    "n_heads": 4,
    "n_decoder_layers": 2,
    "pre_norm": True,
    "use_vae": False,
    "token_places": True,
}


def _cell(variant: Variant, settings: StudySettings, seed: int) -> Cell:
    settings.refuse_dataset()
    task, train = variant.task, TrainSettings(**variant.train, size=settings.size, seed=seed)
    world = SimSettings(cameras="wide", episodes=settings.demonstrations or _DEMONSTRATIONS, **variant.data)
    if settings.size == "small":
        data, test = Recording(task, world), replace(world, episodes=settings.episodes or TEST_EPISODES, **variant.test)
        if train.policy is None:
            train = replace(train, policy="compact", steps=settings.steps or SMALL_STEPS)
            return Cell(variant.labels, data, train, [test])
        train = replace(train, steps=settings.steps or _SMALL_ACT_STEPS, aux_loss="on" if task == "lift" else "off")
        return Cell(variant.labels, data, train, [test], _SMALL_ACT)

    host = train.policy or "act"
    views = 2 if task in ("can", "square") or (task == "roll-ball" and host != "diffusion") else 1
    world = replace(world, cameras=",".join(["wide"] * views))
    train = replace(train, policy=host, steps=settings.steps or _published_steps(host, task))
    train = replace(train, batch_size=30 if (host, views) == ("smolvla", 2) else 70)
    test = replace(world, episodes=settings.episodes or TEST_EPISODES, **variant.test)
    return Cell(variant.labels, Recording(task, world, side=_SIDE), train, [test], _OPTIONS[host])


def _published_steps(host: str, task: str) -> int:
    """The paper's epochs, each of which is three steps."""
    if host == "diffusion":
        return 3 * (100_000 if task in _FROM_ROBOSUITE else 80_000)
    return 3 * (20_000 if (host, task) == ("act", "lift") else 30_000)


_PAPER = Paper(
    _cell,
    {
        "small": "The paper trains full-size hosts at 256 pixels for 60,000 steps or more, and hides the robot's "
        "state. Here `compact` learns for 2,000 steps at 96 pixels, and a small ACT for 4,000. Both get the state, "
        "and on Lift every arm has the auxiliary loss that points attention at the gripper and its next grasp. The "
        "tasks are the built-in simulator's, and each demonstration has one camera pose.",
        "full": "The tasks are the built-in simulator's, and the policies get the robot's state, which the paper "
        "hides. Each demonstration has one pose for each camera, where the paper draws from three or four. The last "
        "checkpoint is scored.",
    },
    "a GPU with 40 GB, the extra smolvla, and the hub's timm/resnet18.a1_in1k and SmolVLM2-500M",
)

_RGB = {"geometry": "rgb"}
_RAYS = {"geometry": "rays", "origin": "base"}


def _pair(condition: str, rgb: float | None = None, rays: float | None = None, **more: Any) -> list[Variant]:
    both = more.pop("train", {})
    return [Variant(condition, "RGB", rgb, _RGB | both, **more), Variant(condition, "rays", rays, _RAYS | both, **more)]


def _helps(where: str, condition: str) -> Claim:
    return beats(f"Rays beat RGB {where}", (condition, "rays"), (condition, "RGB"))


_PUBLISHED = {
    "ACT, lift": (33.6, 60.6),
    "ACT, can": (26.7, 30.9),
    "ACT, square": (10.8, 18.7),
    "ACT, push": (29.9, 37.5),
    "ACT, lift-upright": (22.9, 34.6),
    "ACT, roll-ball": (28.7, 29.7),
    "Diffusion Policy, lift": (29.1, 51.1),
    "Diffusion Policy, square": (2.0, 2.4),
    "SmolVLA, lift": (19.6, 54.4),
}
_GRID = {f"{name}, {task}": (host, task) for host, name in _HOSTS.items() for task in _FROM_ROBOSUITE + _FROM_MANISKILL}
_ON_A_CPU = ("ACT, lift", "ACT, push")
_IN_HOSTS = _PAPER.study(
    "ray-hosts",
    "Rays in three hosts on six tasks",
    "Trained and tested on `wide`. The small size has ACT on `lift` and `push`, with four plain convolutions, two "
    "decoder layers of width 64, no encoder layer and no latent, and each token's position added to it. `push` has no "
    "grasp, and so no auxiliary loss.",
    [
        variant
        for name, (host, task) in _GRID.items()
        for variant in _pair(
            name,
            *_PUBLISHED.get(name, ()),
            train={"policy": host},
            task=task,
            sizes=("small", "full") if name in _ON_A_CPU else ("full",),
        )
    ],
    [_helps(f"in {name}", name) for name in _GRID],
)
_SCENE = _PAPER.study(
    "scene",
    "A fixed scene gives the camera's pose away",
    "Trained and tested on `wide`, with the table and floor in place or drawn again for each episode.",
    [*_pair("randomized", 33.6, 60.6), *_pair("fixed", 54.8, data={"fixed_scene": True})],
    [
        beats("RGB does better in the fixed scene", ("fixed", "RGB"), ("randomized", "RGB")),
        _helps("in the randomized scene", "randomized"),
    ],
)
_CROP = _PAPER.study(
    "crop",
    "The joint random crop",
    "Trained and tested on `wide`, with and without the crop that colour and rays share.",
    [*_pair("crop", 33.6, 60.6), *_pair("no crop", 23.1, 15.9, train={"crop": 1.0})],
    [
        beats("The crop helps RGB", ("crop", "RGB"), ("no crop", "RGB")),
        beats("The crop helps rays", ("crop", "rays"), ("no crop", "rays")),
        beats("Without the crop, rays do harm", ("no crop", "RGB"), ("no crop", "rays")),
    ],
)
_OTHER_SPACES = ("ee_absolute", "joint_delta", "joint_absolute")
_ACTIONS = _PAPER.study(
    "action-space",
    "Four action spaces",
    "Trained and tested on `wide`. Only the paper's conclusions are known for the three other spaces.",
    [*_pair("ee_delta", 33.6, 60.6), *(x for space in _OTHER_SPACES for x in _pair(space, data={"actions": space}))],
    [
        *(_helps(f"with {space}", space) for space in ("ee_delta", *_OTHER_SPACES)),
        *(beats(f"With rays, ee_delta beats {x}", ("ee_delta", "rays"), (x, "rays")) for x in _OTHER_SPACES),
    ],
)
_ENCODING = _PAPER.study(
    "ray-encoding",
    "How should the camera's pose enter?",
    "Trained and tested on `wide`. In the paper, late fusion sits beside a pretrained encoder, which `compact` lacks.",
    [
        Variant("lift", "RGB", 33.6, _RGB),
        Variant("lift", "pose token", None, _RAYS | {"encoder": "pose-token"}),
        Variant("lift", "early", None, _RAYS, sizes=("small",)),  # It is compact's own, which other studies train too.
        Variant("lift", "early", None, _RAYS | {"encoder": "early"}, sizes=("full",)),
        Variant("lift", "late", 60.6, _RAYS | {"encoder": "late"}),
    ],
    [
        Claim("The pose as one token gains under 10 points", {("lift", "RGB"): 1, ("lift", "pose token"): -1}, -0.1),
        beats("Late fusion beats the pose as one token", ("lift", "late"), ("lift", "pose token")),
        beats("Late fusion beats early", ("lift", "late"), ("lift", "early")),
    ],
)
_POOLS = {10: ("small", "full"), 22: ("full",), 45: ("small", "full"), 100: ("full",), 215: ("small", "full")}
_CAMERAS = _PAPER.study(
    "camera-count",
    "How many training cameras?",
    "The demonstrations share a pool of poses from `wide`, and the test has 100 others. The paper goes on to 1,000, "
    "which 200 demonstrations of one pose each cannot use. Only its conclusion is known.",
    [
        variant
        for count, sizes in _POOLS.items()
        for variant in _pair(f"{count} poses", data={"poses": count}, test={"lab": 1, "poses": 100}, sizes=sizes)
    ],
    [
        Claim(
            f"RGB needs over four times the cameras: with {more} it still trails rays with {fewer}",
            {(f"{fewer} poses", "rays"): 1, (f"{more} poses", "RGB"): -1},
        )
        for fewer, more in [(10, 45), (45, 215)]
    ],
)
RAY_STUDIES = (_IN_HOSTS, _SCENE, _CROP, _ACTIONS, _ENCODING, _CAMERAS)
