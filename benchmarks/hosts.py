"""What a geometry costs each full-size host: a training step and an action chunk, beside stock LeRobot.

The weights are random, which takes as long to run as trained ones. Two 224×224 cameras; bfloat16 autocast.
"""

import gc
from typing import Literal
from unittest import mock

import numpy as np
import torch
import tyro
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies import get_policy_class, make_policy_config
from lerobot.utils.constants import OBS_LANGUAGE_ATTENTION_MASK, OBS_LANGUAGE_TOKENS
from timing import publish, race

from anyview.encoders.geometries import GeometryConfig
from anyview.episode import keys
from anyview.episode.batch import as_batch
from anyview.policies.vla import VlaHost
from anyview.sim.env import ArmEnv
from anyview.sim.rig import parse_cameras
from anyview.workers import keep_freed_memory

import lerobot_policy_anyview  # noqa: F401  # isort: skip

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CAMERAS = parse_cameras("front,wrist", (224, 224))
GEOMETRIES = {
    "rays": GeometryConfig("rays", encoder="late"),
    "pointmap": GeometryConfig("pointmap"),
    "pointmap, light": GeometryConfig("pointmap", encoder="light"),
    "canonical": GeometryConfig("canonical"),
}
FIELDS = {
    "act": {"pretrained_backbone_weights": None},
    "diffusion": {"pretrained_backbone_weights": None},
    "smolvla": {},
    "pi05": {"dtype": torch.bfloat16, "gradient_checkpointing": True},
}


def build(kind, fields):
    inputs = {keys.rgb(camera.name): PolicyFeature(FeatureType.VISUAL, (3, *camera.size)) for camera in CAMERAS}
    inputs[keys.STATE] = PolicyFeature(FeatureType.STATE, (10,))
    outputs = {keys.ACTION: PolicyFeature(FeatureType.ACTION, (7,))}
    config = make_policy_config(kind, input_features=inputs, output_features=outputs, device=DEVICE, **fields)
    with torch.device(DEVICE if kind.endswith(("smolvla", "pi05")) else "cpu"):  # A CPU draws so many weights slowly.
        return get_policy_class(kind)(config).to(DEVICE)


def make_batch(config, size):
    observation, _ = ArmEnv(cameras=CAMERAS).reset(seed=0)
    lead = (size, *(() if config.observation_delta_indices is None else (config.n_obs_steps,)))
    batch = as_batch({key: np.broadcast_to(x, (*lead, *x.shape)).copy() for key, x in observation.items()}, DEVICE)
    words = torch.ones(size, getattr(config, "tokenizer_max_length", 1), dtype=torch.long, device=DEVICE)
    return batch | {OBS_LANGUAGE_TOKENS: words, OBS_LANGUAGE_ATTENTION_MASK: words.bool()}


def jobs(name, model, batch_size):
    batch, single = make_batch(model.config, batch_size), make_batch(model.config, 1)
    actions = torch.rand(batch_size, len(model.config.action_delta_indices), 7, device=DEVICE)
    batch |= {keys.ACTION: actions, keys.ACTION_IS_PAD: actions[..., 0] < 0}
    optimizer = model.config.get_optimizer_preset().build(model.get_optim_params())
    model.checks_inputs = False  # As under `anyview train`.

    def step():
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = model.train()(dict(batch))[0]
        loss.backward()
        if DEVICE == "cuda" or "pi05" not in model.name:  # Its optimiser's state needs a further 15 GB.
            optimizer.step()
        optimizer.zero_grad()

    def act():
        with torch.inference_mode():
            torch.manual_seed(0)
            return model.eval().predict_action_chunk(dict(single))

    timed = {f"{name}: step": step, f"{name}: act": act}
    if DEVICE == "cuda" and isinstance(model, VlaHost):
        model.compile_acting()
        compiled = vars(model.model).pop("sample_actions")
        timed[f"{name}: act, compiled"] = mock.patch.object(model.model, "sample_actions", compiled)(act)
    if hasattr(model, "pictures"):
        timed[f"{name}: maps"] = lambda: model.train().with_pictures(batch, from_dataset=True)
    return timed


def main(
    policy: Literal["act", "diffusion", "smolvla", "pi05"],
    batch_size: int = 8,
    rounds: int = 3,
    geometries: tuple[str, ...] = tuple(GEOMETRIES),
) -> None:
    keep_freed_memory()
    stock, figures = build(policy, FIELDS[policy]), {}
    stock_jobs = jobs("stock", stock, batch_size)
    for name in geometries:
        # Two of π0.5 do not fit in memory, so ours is built around the stock one's model, which still takes RGB.
        with mock.patch("lerobot.policies.pi05.modeling_pi05.PI05Pytorch", lambda *_, **__: stock.model):
            ours = build(f"anyview_{policy}", FIELDS[policy] | {"geometry": GEOMETRIES[name]})
        contenders = stock_jobs | jobs("ours", ours, batch_size)
        first = race(contenders, rounds=1, calls=1, warm_up=False)
        ms = race(contenders, rounds, calls=1, warm_up=False)
        figures[name] = {
            "milliseconds": ms,
            "maps_share_of_step": round(ms["ours: maps"] / ms["ours: step"], 4),
            "step_over_stock": round(ms["ours: step"] / ms["stock: step"], 3),
            "act_over_stock": round(ms["ours: act"] / ms["stock: act"], 3),
        }
        if fast := contenders.get("ours: act, compiled"):
            figures[name]["compiled"] = {
                "over_stock": round(ms["ours: act, compiled"] / ms["stock: act"], 3),
                "first_call_milliseconds": first["ours: act, compiled"],
                "largest_difference": (fast() - contenders["ours: act"]()).abs().max().item(),
            }
        if policy == "pi05":
            del stock.model.paligemma_with_expert.embed_image
        del ours, contenders, fast
        gc.collect()
    settings = {"batch_size": batch_size, "rounds": rounds, "threads": torch.get_num_threads()}
    publish(f"hosts-{policy}-{DEVICE}", {**settings, **figures})


if __name__ == "__main__":
    tyro.cli(main)
