"""Each host and geometry that a study compares learns to act on what that geometry gives it, and on nothing else."""

from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from accelerate import Accelerator

from anyview import ActionSpec, AnyviewError, Dataset, DatasetWriter, Episode, Footage, TrainSettings
from anyview.geometry.placement import centred_intrinsics, look_at, rigid
from anyview.runtime.policy import Policy
from anyview.studies.catalogue import STUDIES
from anyview.training.batches import Batches
from anyview.training.learner import Learner
from anyview.training.plan import make_plan

SIZE, FRAMES, MOST_STEPS = (40, 40), 2, 400
QUICK = {"groot": {"tune_visual": False, "tune_llm": False}}


def compared():
    """The hosts and geometries of every study, small or at full size."""
    found = set()
    for study in STUDIES.values():
        cells = study.cells(study.defaults)
        with suppress(AnyviewError):  # Those on RoboCasa's files have the pairs that are added below.
            cells += study.cells(replace(study.defaults, size="full"))
        found |= {(x.train.policy, x.train.geometry) for x in cells}
    return sorted(found | set(product(("smolvla", "pi05"), ("rgb", "rays", "pointmap"))) - {("pi05", "rays")}, key=str)


@pytest.fixture(scope="module")
def two_cases(tmp_path_factory):
    """Gives two episodes with opposite actions, which differ only in colour or only in where the camera stands."""

    def write(by_colour):
        root, noise = tmp_path_factory.mktemp("cases") / "data", np.random.default_rng(0).integers(0, 60, (*SIZE, 3))
        with DatasetWriter(root, 20, ActionSpec("ee_delta", "base", 20, (6,))) as writer:
            for side in (1, -1):
                rgb, aside = (noise + 95 + 95 * side * by_colour).astype(np.uint8), 0.2 * side * (not by_colour)
                depth, pose = np.full(SIZE, 0.6, np.float32), look_at((0.9, aside, 0.5), (0.5, aside, 0))
                depth[10:22, 10:22] = 0.5
                camera = (np.stack([x] * FRAMES) for x in (rgb, depth, centred_intrinsics(0.8, SIZE), pose))
                action, hand = [0.01 * side] * 3 + [0, 0, 0, side], rigid(None, [(0.5, 0, 0.2)] * FRAMES)
                writer.add(
                    Episode(
                        {"scene": Footage(*camera)},
                        np.array([action] * FRAMES),
                        np.ones((FRAMES, 2)),
                        hand,
                        task="Lift",
                    )
                )
        return Dataset(root)

    return {by_colour: write(by_colour) for by_colour in (True, False)}


@pytest.mark.parametrize(("host", "geometry"), compared())
def test_it_learns_to_tell_two_cases_apart(two_cases, tiny, host, geometry):
    dataset, shrunk = two_cases[geometry == "rgb"], host in ("smolvla", "pi05")
    settings = TrainSettings(
        policy=host,
        geometry=geometry,
        encoder="light" if (host, geometry) == ("smolvla", "rays") else "auto",  # Its own takes 2 s a step.
        size=None if shrunk else "small",
        crop=1,
        augment="off",
        aux_loss="off",
        held_out=0,
    )
    plan = make_plan(dataset, settings, (tiny(host) if shrunk else {}) | QUICK.get(host, {}), "cpu", cache=False)
    learner = Learner(plan, plan.rows, None, 0, Accelerator(cpu=True))
    learner.scheduler = torch.optim.lr_scheduler.LambdaLR(learner.optimizer, lambda _: 1)
    learner.scheduler.base_lrs = [2e-3] * len(learner.optimizer.param_groups)
    offsets = plan.config.action_delta_indices, plan.config.observation_delta_indices
    batch = Batches(plan.frames, *offsets, plan.labels, 8, 0).read(np.tile([0, FRAMES], 4))
    first, second = (dataset.episode(x, [0]).columns() for x in (0, 1))
    cases = {key: np.concatenate([first[key], second[key]] * 8) for key in first}
    for step in range(MOST_STEPS):
        learner.policy.train()
        learner.step(dict(batch), step)
        if step % 10 == 9:
            actions = Policy(learner.policy, *learner.processors).plan(cases | {"task": "Lift"})
            # By chance, all sixteen would be right once in 65,000 tries.
            if (actions[:, 0, :3].mean(1) * np.tile([1, -1], 8) > 0.003).all():
                return
    pytest.fail(f"After {MOST_STEPS} steps, its first actions are {actions[:, 0, 0]}.")
