import dataclasses
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchvision
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies import get_policy_class, make_policy_config, make_pre_post_processors
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.torch import load_file, save_file
from support import DEVICES, rewrite
from torch.testing import assert_close

from anyview import AnyviewError, Dataset, load_policy
from anyview.cli import main
from anyview.encoders.geometries import GeometryConfig, unstack
from anyview.episode import keys
from anyview.episode.batch import as_batch
from anyview.evaluation.evaluate import evaluate
from anyview.policies import replay
from anyview.policies.device import has_fast_bfloat16
from anyview.policies.hosts import HOSTS
from anyview.runtime.deployment import Deployment
from anyview.runtime.live import LivePolicy
from anyview.runtime.policy import Policy
from anyview.runtime.policy import load_policy as load_model
from anyview.runtime.settings import LiveSettings
from anyview.sim.settings import SimSettings
from anyview.store.frames import Frames
from anyview.store.statistics import describe
from anyview.training import train as training
from anyview.training.batches import Batches
from anyview.training.settings import TrainSettings

STOCK = ["act", "diffusion", "smolvla", "pi05"]
CAMERAS = ["scene", "wrist"]


def features(size=(40, 48)):
    inputs = {keys.rgb(camera): PolicyFeature(FeatureType.VISUAL, (3, *size)) for camera in CAMERAS}
    inputs[keys.STATE] = PolicyFeature(FeatureType.STATE, (10,))
    return {"input_features": inputs, "output_features": {keys.ACTION: PolicyFeature(FeatureType.ACTION, (7,))}}


def build(kind, fields, **more):
    config = make_policy_config(kind, **features() | fields | {"device": "cpu"} | more)
    torch.manual_seed(0)
    return get_policy_class(kind)(config)


def processors(model, recorded):
    columns = Dataset(recorded).columns
    return make_pre_post_processors(
        model.config, dataset_stats={x: describe(columns[x]) for x in (keys.STATE, keys.ACTION)}
    )


def batch_for(model, recorded):
    config = model.config
    frames = Frames(Dataset(recorded), [*GeometryConfig().keys(CAMERAS), keys.STATE])
    batch = Batches(frames, config.action_delta_indices, config.observation_delta_indices, {}, 2, 0).read(
        np.array([3, 50])
    )
    return processors(model, recorded)[0](as_batch(batch) | {keys.TASK: ["Lift the red cube."] * 2})


def seeded(function, *arguments):
    torch.manual_seed(0)
    return function(*arguments)


def act(model, batch):
    model.eval().reset()
    return seeded(model.predict_action_chunk, {key: value for key, value in batch.items() if key != keys.ACTION})


def train(tiny, root, out, policy, device="cpu", options=None, **settings):
    small = {} if "start_from" in settings else {"policy": policy, "size": None if policy == "pi05" else "small"}
    settings = TrainSettings(steps=2, batch_size=2, held_out=0, **small, **settings)
    options = (tiny(policy) if small else {}) | (options or {})
    return training.train(root, out, settings, save_every=2, device=device, options=options)


def observation_of(root):
    return {key: x[5] for key, x in Dataset(root).episode(0).columns().items()} | {keys.TASK: "Lift the red cube."}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("geometry", ["rgb", "rays", "pointmap", "canonical"])
@pytest.mark.parametrize("policy", STOCK)
def test_it_trains_saves_reloads_and_acts(tiny, recorded, tmp_path, monkeypatch, policy, geometry, device):
    saved, save = [], training.Checkpoints.save
    monkeypatch.setattr(training.Checkpoints, "save", lambda self, *a, **k: (saved.append(self), save(self, *a, **k)))
    result = train(tiny, recorded, tmp_path, policy, device, geometry=geometry, precision="fp32")
    assert np.isfinite(result["loss"])
    in_memory, reloaded = Policy(saved[0].learner.policy, *saved[0].learner.processors), load_model(tmp_path, device)
    observation = observation_of(recorded)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):  # Diffusion has transposed convolutions.
        assert_array_equal(seeded(in_memory.plan, observation), seeded(reloaded.plan, observation))
    (rollout,) = evaluate(reloaded, "lift", SimSettings(cameras="wide", episodes=1)).result["rollouts"]
    assert rollout["success"] or rollout["steps"] == 150


@pytest.mark.parametrize("policy", STOCK)
def test_with_rgb_it_is_stock_lerobot(tiny, recorded, policy):
    more = {"resize_shape": (32, 40), "crop_ratio": 0.9} if policy == "diffusion" else {}
    stock = build(policy, tiny(policy), **more)
    ours = build(f"anyview_{policy}", tiny(policy), geometry=GeometryConfig("rgb"), crop=1.0, **more)
    ours.load_state_dict(stock.state_dict())
    batch = batch_for(stock, recorded)
    assert_close(seeded(ours.train(), dict(batch))[0], seeded(stock.train(), dict(batch))[0], atol=1e-5, rtol=1e-5)
    assert_close(act(ours, batch), act(stock, batch), atol=1e-4, rtol=0)
    differing = {"push_to_hub"}
    defaults = (dataclasses.asdict(make_policy_config(kind)) for kind in (policy, f"anyview_{policy}"))
    theirs, our_defaults = defaults
    assert {name for name in theirs if theirs[name] != our_defaults[name]} == differing


def fusion_of(model):
    return next(module for name, module in model.named_modules() if name.endswith("geometry_fusion"))


@pytest.mark.parametrize("encoder", ["tower", "light"])
@pytest.mark.parametrize("size", [(100, 180), (170, 96)])
@pytest.mark.parametrize("policy", STOCK)
def test_a_marked_pixel_and_its_geometry_land_in_the_same_token(tiny, recorded, policy, size, encoder):
    """In training, so with every resize, padding and random crop that the host has."""
    more = {"resize_shape": (96, 128), "crop_ratio": 0.9} if policy == "diffusion" else {}
    geometry = GeometryConfig("pointmap", encoder=encoder)
    model = build(f"anyview_{policy}", tiny(policy) | features(size), geometry=geometry, **more)
    batch = batch_for(model, recorded)
    top, left = int(0.6 * size[0]), int(0.3 * size[1])
    for camera in CAMERAS:
        rgb = batch[keys.rgb(camera)] = torch.zeros(*batch[keys.rgb(camera)].shape[:-2], *size)
        rgb[..., top : top + 9, left : left + 9] = 1
        batch[keys.depth(camera)] = rgb[..., :1, :, :].clone()  # The mark alone has depth.
        batch[keys.intrinsics(camera)][..., :2, 2] = torch.tensor(size[::-1]) / 2
    calls = []
    fusion = fusion_of(model)
    fusion.register_forward_pre_hook(lambda _, arguments: calls.append(arguments))
    for module in model.train().modules():
        module.training &= not isinstance(module, torch.nn.BatchNorm2d)  # So that a copied tower stays equal.
    model(batch)

    tower, stack = calls[0]
    rgb, points, valid = unstack(stack)
    bright = (rgb[:, 0] - rgb.min()) / (rgb.max() - rgb.min())
    grid = torch.cartesian_prod(*map(torch.arange, valid.shape[1:])).float()
    colour_at, point_at = (x.flatten(1) @ grid / x.sum((1, 2))[:, None] for x in (bright, valid.float()))
    assert (colour_at - point_at).abs().max() < 0.75
    assert points.abs().sum(1).bool().equal(valid)

    # The token that the mark's geometry moves is one that its colour falls in, on the image tower's own grid.
    for parameter in fusion.encoder.parameters():
        parameter.data.normal_() if encoder == "light" else None
    fusion.eval()
    image = tower.whole().eval()(rgb)
    cells = torch.nn.functional.max_pool2d(bright, tower.stride, ceil_mode=True) > 0
    assert cells.shape[1:] == image.shape[2:]
    if encoder == "light":
        moved = (fusion(tower, stack)[0] - image).abs().amax(1) > 0.01 * image.abs().max()
        assert moved.any() and not (moved & ~cells).any()
    else:
        assert_close(
            fusion(tower, stack)[0], image + tower.whole()(points), atol=0.05 * image.abs().max().item(), rtol=0
        )


ARMS = [
    *[GeometryConfig("rays", encoder=name) for name in ("early", "late", "light", "pose-token")],
    GeometryConfig("rays", encoder="late", ray_depth=True, without_depth=["wrist"]),
    GeometryConfig("pointmap", origin="base"),
    GeometryConfig("canonical", without_depth=["wrist"]),
    *[GeometryConfig("pointmap", encoder=x) for x in ("early", "tower-concat", "point-mlp", "point-transformer")],
]


@pytest.mark.parametrize("geometry", ARMS, ids=lambda x: f"{x.kind}-{x.encoder}-{x.origin}-{x.ray_depth}")
@pytest.mark.parametrize("policy", STOCK)
def test_every_arm_learns_to_use_the_camera_pose(tiny, recorded, policy, geometry):
    if geometry.encoder not in HOSTS[policy].encoders:
        with pytest.raises(AnyviewError, match="Choose from: auto, early, late, tower, light"):
            build(f"anyview_{policy}", tiny(policy), geometry=geometry)
        return
    model = build(f"anyview_{policy}", tiny(policy), geometry=geometry)
    batch = batch_for(model, recorded)
    fusion = [x for name, x in model.named_parameters() if "geometry_fusion" in name.split(".")]
    optimizer = torch.optim.Adam(fusion, 1e-3)
    for _ in range(2):  # A part behind a zero layer gets its first gradient on the second step.
        optimizer.zero_grad()
        # A CPU with no bfloat16 takes minutes to emulate the wide convolutions of late fusion.
        with torch.autocast("cpu", torch.bfloat16, enabled=geometry.encoder != "late" or has_fast_bfloat16("cpu")):
            loss = model.train()(dict(batch))[0]
        loss.backward()
        optimizer.step()
    assert all(x.requires_grad for x in fusion)
    assert np.mean([x.grad.any() for x in fusion if x.grad is not None]) > 0.75
    moved = batch[keys.extrinsics("scene")].clone()
    moved[..., :3, 3] += 0.1
    assert not act(model, batch).equal(act(model, batch | {keys.extrinsics("scene"): moved}))


@pytest.fixture
def stock_checkpoint(tiny, recorded, tmp_path):
    def save(policy):
        model = build(policy, tiny(policy), **({"dtype": torch.float32} if policy == "pi05" else {}))
        for parameter in model.parameters():  # Unlike any new model's.
            parameter.data += 0.01 * torch.randn_like(parameter)
        for part in (model, *processors(model, recorded)):
            part.save_pretrained(tmp_path / "stock")
        return model, tmp_path / "stock"

    return save


@pytest.mark.parametrize("policy", STOCK)
def test_a_stock_checkpoint_loads_whole_before_its_tower_is_copied(tiny, recorded, stock_checkpoint, policy):
    stock, folder = stock_checkpoint(policy)
    batch = batch_for(stock, recorded)

    def start(geometry):
        config = make_policy_config(f"anyview_{policy}", **features(), **tiny(policy), geometry=geometry, device="cpu")
        return get_policy_class(config.type).from_pretrained(folder, config=config)

    for no_op in (GeometryConfig("pointmap", encoder="light"), GeometryConfig("rays", encoder="early")):
        assert_close(
            act(start(no_op), batch), act(stock, batch), atol=1e-4 if policy in ("act", "diffusion") else 1e-6, rtol=0
        )
    assert start(GeometryConfig("rays")).config.geometry.encoder == "late"
    loaded = {tuple(x.flatten()[:4].tolist()) for x in stock.parameters()}
    copied = list(fusion_of(start(GeometryConfig("pointmap"))).parameters())
    assert all(tuple(x.flatten()[:4].tolist()) in loaded and x.requires_grad for x in copied)
    assert load_policy(folder).plan(observation_of(recorded)).shape[1] == 7


@pytest.mark.parametrize("policy", STOCK)
def test_weights_that_fail_to_load_are_an_error(tiny, recorded, stock_checkpoint, tmp_path, policy):
    _, folder = stock_checkpoint(policy)
    weights = load_file(folder / "model.safetensors")
    lost = next(key for key in weights if "action" in key or "unet" in key)
    save_file({key: value.clone() for key, value in weights.items() if key != lost}, folder / "lacking")
    shutil.move(folder / "lacking", folder / "model.safetensors")
    with pytest.raises(AnyviewError, match=f"{lost} is missing"):
        train(tiny, recorded, tmp_path / "run", policy, geometry="pointmap", start_from=str(folder))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("policy", "options", "lora"),
    [("smolvla", {}, 0), ("smolvla", {}, 2), ("pi05", {"train_expert_only": "true"}, 0), ("pi05", {}, 2)],
)
def test_freezing_and_lora_leave_the_geometry_trainable(
    tiny, recorded, stock_checkpoint, tmp_path, policy, options, lora
):
    stock, folder = stock_checkpoint(policy)
    options = options | {"optimizer_lr": "1e-2"}
    train(
        tiny,
        recorded,
        tmp_path / "run",
        policy,
        options=options,
        geometry="pointmap",
        start_from=str(folder),
        lora=lora,
    )
    tuned, before = load_policy(tmp_path / "run").model, stock.state_dict()
    after = {key.replace(".base_layer", ""): value for key, value in tuned.state_dict().items()}
    changed = [key for key in before if not before[key].equal(after[key])]
    assert not [key for key in changed if "vision" in key] and bool(changed) == (not lora)
    assert any(value.any() for key, value in after.items() if "lora_B" in key) == bool(lora)
    stem = next(key for key in before if key.endswith("patch_embedding.weight"))
    copy = next(key for key in after if key.startswith("geometry_fusion") and key.endswith("patch_embedding.weight"))
    assert not after[copy].equal(before[stem].float())


def test_gradient_checkpointing_gives_the_same_gradients(tiny, recorded):
    gradients = []
    for checkpointing in (False, True):
        model = build(
            "anyview_pi05", tiny("pi05"), geometry=GeometryConfig("pointmap"), gradient_checkpointing=checkpointing
        )
        seeded(model.train(), batch_for(model, recorded))[0].backward()
        gradients.append([x.grad for x in model.geometry_fusion.parameters() if x.grad is not None])
    assert gradients[0]
    assert_close(*gradients)


@pytest.mark.parametrize("geometry", ["pointmap", "canonical"])
@pytest.mark.parametrize("policy", ["compact", *STOCK])
def test_a_camera_may_lack_depth_and_calibration(tiny, recorded, tmp_path, policy, geometry):
    absent = keys.depth("wrist"), keys.intrinsics("wrist"), keys.extrinsics("wrist")
    root = rewrite(recorded, tmp_path / "data", lambda columns, _: [columns.pop(key) for key in absent])
    train(
        lambda x: tiny(x) if x in STOCK else {},
        root,
        tmp_path / "run",
        policy,
        geometry=geometry,
        without_depth="wrist",
    )
    loaded, observation = load_policy(tmp_path / "run"), observation_of(root)
    darkened = observation | {keys.rgb("wrist"): observation[keys.rgb("wrist")] // 4}
    assert (seeded(loaded.plan, observation) != seeded(loaded.plan, darkened)).any()


def test_a_history_is_the_same_by_every_route(tiny, recorded, tmp_path):
    train(tiny, recorded, tmp_path, "diffusion", options={"n_action_steps": 3}, geometry="pointmap")
    policy, columns = load_policy(tmp_path, "cpu"), Dataset(recorded).episode(0).columns()
    frames = [{key: values[t] for key, values in columns.items() if key != keys.ACTION} for t in range(4)]
    called = [seeded(policy, frame) for frame in frames]
    assert_array_equal(called[0], seeded(policy.plan, [frames[0], frames[0]])[0])
    assert_array_equal(called[3], seeded(policy.plan, frames[2:])[0])
    assert (called[3] != seeded(policy.plan, frames[3])[0]).any()
    before, after = make_pre_post_processors(policy.config, str(tmp_path / "checkpoints/last/pretrained_model"))
    for frame, expected in zip(frames, called, strict=True):
        action = seeded(policy.model.select_action, before(as_batch({key: x[None] for key, x in frame.items()})))
        assert_close(after(action)[0], torch.tensor(expected))


def test_streams_that_a_geometry_does_not_read_may_be_anything(tiny, recorded):
    model = build("anyview_act", tiny("act"), geometry=GeometryConfig("rgb"))
    batch = batch_for(model, recorded)
    odd = batch | {keys.depth("scene"): torch.ones(2, 1, 7, 9), keys.intrinsics("scene"): torch.ones(2, 4)}
    assert act(model, odd).equal(act(model, batch))


@pytest.mark.parametrize("policy", ["act", "diffusion"])
def test_a_pretrained_resnet_fills_the_backbone_and_its_copy(tiny, tmp_path, policy):
    weights = torchvision.models.resnet18().state_dict()
    save_file(weights, tmp_path / "model.safetensors")
    model = build(f"anyview_{policy}", tiny(policy), backbone_repo=str(tmp_path), geometry=GeometryConfig("pointmap"))
    last = weights["layer4.1.conv2.weight"]
    assert sum(x.equal(last) for x in model.state_dict().values()) == (2 if policy == "act" else 4)


def test_a_stock_checkpoint_with_statistics_among_its_weights_loads(recorded, stock_checkpoint):
    stock, folder = stock_checkpoint("act")
    save_file(
        stock.state_dict() | {"normalize_targets.buffer_action.mean": torch.ones(7)}, folder / "model.safetensors"
    )
    ours, batch = get_policy_class("anyview_act").from_pretrained(folder).cpu(), batch_for(stock, recorded)
    assert act(ours, batch).equal(act(stock, batch))


def test_the_command_line_fine_tunes_with_options(recorded, stock_checkpoint, tmp_path, capsys):
    command = ["train", recorded, "--from", stock_checkpoint("act")[1], "--geometry", "rays", "--steps", 1]
    command = [*map(str, command), "--batch-size", "2", "--out", str(tmp_path / "run"), "--set"]
    for options, message in [(["chunk", "3"], "Unknown policy option"), (["dropout", "some"], "Cannot read 'some'")]:
        assert main(command + options) == 1 and message in capsys.readouterr().err
    assert main([*command, "n_action_steps", "3", "optimizer_lr", "1e-4"]) == 0
    config = load_policy(tmp_path / "run").config
    assert (config.n_action_steps, config.optimizer_lr, config.geometry.encoder) == (3, 1e-4, "late")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("host", ["smolvla", "pi05"])
def test_a_compiled_vla_acts_as_before_on_new_observations(tiny, recorded, tmp_path, monkeypatch, host, device):
    monkeypatch.setattr(replay, "_MOST_GRAPHS", 2)
    train(tiny, recorded, tmp_path, host, device, geometry="pointmap", encoder="light")
    policy, columns = load_policy(tmp_path, device), Dataset(recorded).episode(0).columns()
    observations = [
        {key: x[rows] for key, x in columns.items()} | {keys.TASK: task}
        for rows, task in [(5, "Lift the red cube."), (15, "the red cube. Lift"), ([1, 9], "Lift"), ([2, 4, 20], "red")]
    ]
    plain = [seeded(policy.plan, x) for x in observations]
    assert not np.allclose(plain[0], plain[1])
    policy.compile()
    run, replayed = replay.Replays.run, []
    monkeypatch.setattr(replay.Replays, "run", lambda *arguments: replayed.append(1) or run(*arguments))
    for observation, actions in [*zip(observations, plain, strict=True)] * 2:
        assert_allclose(seeded(policy.plan, observation), actions, atol=1e-6)
    assert len(replayed) == 2 * len(observations)  # With no GPU, all but the graph itself is the compiled path.


@pytest.mark.parametrize("device", DEVICES)
def test_a_served_vla_acts_as_the_plain_one_and_on_a_gpu_replays_its_steps(tiny, recorded, tmp_path, device):
    train(tiny, recorded, tmp_path, "smolvla", device, geometry="pointmap", encoder="light")
    policy, observation = load_policy(tmp_path, device), observation_of(recorded)
    plain, live, steps = (
        seeded(policy.plan, observation),
        LivePolicy(Deployment(policy, LiveSettings(compile=True))),
        [],
    )
    with ThreadPoolExecutor(1) as worker:  # As in the server.
        assert_allclose(worker.submit(seeded, live.plan, observation).result(), plain, atol=1e-6)
        policy.model.model.action_out_proj.register_forward_hook(lambda *_: steps.append(1))
        assert_allclose(worker.submit(seeded, live.plan, observation).result(), plain, atol=1e-6)
    assert bool(steps) == (device == "cpu")


def test_a_host_with_no_compiled_path_says_so(trained):
    with pytest.raises(AnyviewError, match="smolvla and pi05"):
        load_policy(trained).compile()
    with pytest.raises(AnyviewError, match="smolvla and pi05"):
        load_policy(trained, compile=True)
