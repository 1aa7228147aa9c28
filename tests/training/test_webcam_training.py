"""From a webcam's recording to a checkpoint that needs only pictures and the robot's state.

The calibration here is the simulator's truth. What finds it has tests of its own.
"""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anyview
from anyview import AnyviewError, Dataset, SimSettings, TrainSettings, load_policy
from anyview.calibration.recovery import recover as recovery
from anyview.calibration.recovery.dataset import PreparedDataset
from anyview.cameras.calibration import Calibration, CameraResult, Estimate, Group, JointOffsets, Measured, Segment
from anyview.cameras.failures import Failure
from anyview.cameras.lens import Lens
from anyview.cameras.storage import save_calibration
from anyview.episode import keys
from anyview.episode.batch import as_batch
from anyview.importers.source import Source
from anyview.report.seen import as_trained_on, policy_pictures
from anyview.report.show import show
from anyview.robots.joint_map import JointMap
from anyview.runtime.completion import Completion
from anyview.runtime.recorded import prepared_view
from anyview.sim.catalogue import make_env
from anyview.sim.demonstrate import demonstrate
from anyview.sim.rig import parse_cameras

SIZE, UNTRUSTED = (96, 128), 1
RIG = SimSettings(cameras="fixed,front,wrist", episodes=3, webcam=True, hardware="cheap", labs=1, fixed_scene=True)
SETTINGS = TrainSettings(cameras="scene,wrist", steps=2, batch_size=2, held_out=0)
RGB, DEPTH, POSE = keys.rgb("scene"), keys.depth("scene"), keys.extrinsics("scene")


@pytest.fixture(scope="module")
def webcam(tmp_path_factory):
    root = tmp_path_factory.mktemp("webcam") / "data"
    anyview.record("lift", root, RIG, size=SIZE, workers=1)
    return root


@pytest.fixture(scope="module")
def truth():
    env = make_env("lift", parse_cameras(RIG.cameras, SIZE), RIG)
    env.reset(seed=0)
    return env.rig_truth


@pytest.fixture(scope="module")
def calibrations(truth):
    """Stands in for `calibrate_source`, and lists the cameras of each call. It trusts all but one episode."""
    calls = []

    def calibrate_source(source, cameras, workers, offsets):
        calls.append(list(cameras))
        result = Calibration(joint_offsets=JointOffsets(truth.joint_offsets, np.full(9, 1e-3)), robot=source.robot)
        for name in (x for x in cameras if x != "wrist"):
            own = truth.cameras[name]
            lens = Lens(own.intrinsics, SIZE, own.distortion, "plumb_bob")
            sound = Estimate(own.base_from_camera, uncertainty=(0.001, 0.1), lens=lens)
            groups = [
                Group(estimate, [Segment(x, range(source.length(x)), estimate) for x in episodes], "truth")
                for estimate, episodes in [
                    (sound, [0, 2]),
                    (Estimate(None, Failure.DIAGNOSED, cause="It is hidden."), [UNTRUSTED]),
                ]
            ]
            result.cameras[name] = CameraResult("static", groups, Measured(own.latency, 0.1))
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recovery, "calibrate_source", calibrate_source)
        yield calls


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def run(webcam, calibrations, tmp_path_factory):
    out, before = tmp_path_factory.mktemp("run") / "run", contents(webcam)
    result = anyview.train(webcam, out, SETTINGS, save_every=1)
    assert contents(webcam) == before
    return out, result


@pytest.fixture(scope="module")
def checkpoint(run, tmp_path_factory):
    """Away from its run."""
    return shutil.copytree(run[0] / "checkpoints/last/pretrained_model", tmp_path_factory.mktemp("alone") / "model")


def frames(dataset, episode, numbers):
    columns = dataset.episode(episode, numbers).columns()
    return [{key: x[i] for key, x in columns.items()} for i in range(len(numbers))]


def test_training_says_what_it_found_and_leaves_out_what_is_not_trusted(run):
    out, result = run
    assert (result["geometry"], result["left_out"], result["aux_loss"]) == ("canonical", [UNTRUSTED], True)
    assert "Colour alone comes from: wrist" in result["geometry_reason"]
    assert all(words in " ".join(result["findings"]) for words in ("It is hidden", "zeros are off", "height is 0.000"))
    assert "data:image" in (out / "calibration.html").read_text()


def test_the_prepared_arm_lies_on_the_pictured_one(webcam, calibrations):
    """With the recorded joints in place of the true ones, or with no latency, the model is elsewhere."""
    env = make_env("lift", parse_cameras(RIG.cameras, SIZE), replace(RIG, webcam=False))
    true = demonstrate(env, RIG.seed, 0, RIG.lab).cameras["scene"]  # The same episode, undistorted and with depth.
    numbers = list(range(4, 16, 2))

    def wrong_share(view):
        depth = view.images(DEPTH, 0, numbers)
        on_table = np.stack(
            [view.depth_source.split(x["scene"]).plane for x in view.posed_images(["scene"], 0, numbers)]
        )
        above = (true.depth[numbers] < on_table - 0.1) & (true.depth[numbers] > 0)
        return (np.abs(depth - true.depth[numbers])[above] > 0.02).mean()

    view = prepared_view(webcam, cameras=["scene"])
    found = view.rig.calibration
    prompt = replace(found, cameras={"scene": replace(found.cameras["scene"], latency=None)})
    spoilt = [replace(view.rig, calibration=x) for x in (replace(found, joint_offsets=None), prompt)]
    assert wrong_share(view) < min(0.05, *(wrong_share(PreparedDataset(view.source, x)) / 2 for x in spoilt))
    assert np.abs(view.images(RGB, 0, numbers) - true.rgb[numbers].astype(int)).mean() < 6
    assert not view.images(DEPTH, UNTRUSTED, [0]).any()


def test_a_live_policy_gets_the_very_frames_that_it_was_trained_on(webcam, checkpoint, calibrations):
    bare, live, calls = (
        load_policy(checkpoint),
        load_policy(checkpoint, background=False, max_delay=600),
        len(calibrations),
    )
    raw, prepared = frames(Dataset(webcam), 2, range(12)), frames(prepared_view(webcam, policy=bare), 2, [11])[0]
    assert len(calibrations) == calls
    assert {key for key, x in live.deployment.fields.items() if x.required} == set(bare.required_keys)
    assert not {DEPTH, POSE} & set(bare.required_keys) and live.deployment.describe()["history"] > 1

    actions = live.plan(raw)
    for key in bare.config.observation_keys:
        assert_array_equal(live.seen[key], prepared[key], key)
    assert_array_equal(actions, bare.plan(prepared, checked=True))
    assert_array_equal(actions, bare.plan(raw))
    batched = [{key: np.stack([x, x]) for key, x in frame.items()} for frame in raw]
    assert_allclose(bare.plan(batched)[1], actions, atol=1e-6)


def test_joints_and_the_hand_come_from_the_state_where_only_that_is_recorded(webcam, checkpoint):
    rig, source = load_policy(checkpoint).rig, Source(webcam)
    degrees = JointMap(tuple(range(9)), (np.pi / 180,) * 9, (0.0,) * 9, "degrees")
    mapped = replace(rig, calibration=replace(rig.calibration, joint_map=degrees), hand=None)
    expected = frames(PreparedDataset(source, rig), 2, [9])[0]
    completion = Completion(mapped, [RGB, DEPTH, POSE, keys.intrinsics("scene"), keys.EE_POSE], mapped.depth_source())
    assert completion.required_keys == [RGB, keys.STATE]
    raw = [{RGB: x[RGB], keys.STATE: np.degrees(x[keys.JOINT_POSITIONS])} for x in frames(source.dataset, 2, range(10))]
    [seen] = completion(raw, 1)
    assert_allclose(seen[keys.EE_POSE], expected[keys.EE_POSE], atol=1e-4)
    assert (seen[DEPTH] == expected[DEPTH]).mean() > 0.99
    with pytest.raises(AnyviewError, match="must be 9 finite numbers"):
        completion([raw[0] | {keys.STATE: np.zeros(6)}], 1)


def test_a_camera_that_has_moved_is_refused(webcam, checkpoint, truth, tmp_path):
    policy, [frame] = load_policy(checkpoint), frames(Dataset(webcam), 2, [0])
    nudged = frame | {RGB: np.roll(frame[RGB], 3, axis=1)}
    with pytest.raises(AnyviewError, match=r"'scene' has moved since training.* 3 pixels"):
        policy.plan(nudged)
    with pytest.raises(AnyviewError, match=r"'scene' (shows too little|has moved)"):
        policy.plan(frame | {RGB: frame[keys.rgb("scene2")]})

    assert np.isfinite(load_policy(checkpoint, check_cameras=False).plan(nudged)).all()
    other = prepared_view(webcam, cameras=["scene2"], depth="none").calibration
    save_calibration(replace(other, cameras={"scene": other.cameras["scene2"]}), tmp_path / "new.json")
    live = load_policy(checkpoint, calibration=tmp_path / "new.json", background=False, max_delay=600)
    live.plan(frame | {RGB: frame[keys.rgb("scene2")]})
    assert_allclose(live.seen[POSE], truth.cameras["scene2"].base_from_camera, atol=1e-6)


def test_another_camera_feeds_the_policy_with_its_own_pose(webcam, checkpoint, calibrations, truth):
    view = prepared_view(webcam, policy=load_policy(checkpoint), rename={"scene": "scene2"})
    assert calibrations[-1] == ["scene2"] and list(view.mounts) == ["scene", "wrist"]
    assert_allclose(view.columns[POSE][0], truth.cameras["scene2"].base_from_camera, atol=1e-6)
    assert view.images(DEPTH, 0, [0]).any() and view.untrusted(["scene"]) == [UNTRUSTED]


def test_show_draws_the_very_pictures_that_the_trained_policy_gets(webcam, checkpoint, calibrations, tmp_path):
    policy, source = load_policy(checkpoint), Source(webcam)
    batch = as_batch(as_trained_on(source, 2, policy).episode(2, [3, 9]).columns())
    theirs, default = policy.model.pictures(batch), policy_pictures(batch, None)
    assert list(theirs) == list(default) == ["canonical0", "canonical1", "wrist"]
    for name, picture in theirs.items():
        assert_array_equal(picture.stacked(), default[name].stacked())

    before = contents(webcam)
    assert show(webcam, tmp_path / "a.png", 2)["policy_pictures"]["canonical0"] == [48, 48]
    assert show(webcam, tmp_path / "b.png", UNTRUSTED)["policy_pictures"] == {}
    assert contents(webcam) == before
    with pytest.raises(AnyviewError, match="no trusted calibration"):
        show(webcam, tmp_path / "c.png", UNTRUSTED, checkpoint=checkpoint)


def test_resuming_reuses_the_rig_and_ends_with_the_same_weights(webcam, run, calibrations, tmp_path):
    out, calls = shutil.copytree(run[0], tmp_path / "run", symlinks=True), len(calibrations)
    with pytest.raises(AnyviewError, match="already exists"):
        anyview.train(webcam, out, SETTINGS)
    shutil.rmtree(out / "checkpoints/000002")
    anyview.train(webcam, out, SETTINGS, resume=True, save_every=1)
    weights = "checkpoints/000002/pretrained_model/model.safetensors"
    assert len(calibrations) == calls and (out / weights).read_bytes() == (run[0] / weights).read_bytes()


def test_a_damaged_rig_is_an_error(checkpoint, tmp_path):
    (shutil.copytree(checkpoint, tmp_path / "model") / "calibration.robot.safetensors").unlink()
    with pytest.raises(AnyviewError, match="Cannot read the rig"):
        load_policy(tmp_path / "model")


def test_colour_alone_is_the_last_resort_and_says_why(webcam, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise AnyviewError("The arm barely moves.")

    monkeypatch.setattr(recovery, "calibrate_source", refuse)
    result = anyview.train(webcam, tmp_path / "auto", SETTINGS)
    assert result["geometry"] == "rgb" and "barely moves" in result["findings"][0]
    with pytest.raises(AnyviewError, match="barely moves"):
        anyview.train(webcam, tmp_path / "named", replace(SETTINGS, geometry="canonical"))


def test_calibrated_colour_trains_and_is_evaluated_with_no_depth(tmp_path):
    world = SimSettings(cameras="fixed,front", episodes=2, no_depth=True)
    anyview.record("lift", tmp_path / "data", world, size=(48, 48), workers=1)
    anyview.train(tmp_path / "data", tmp_path / "run", TrainSettings(geometry="pointmap", steps=1, batch_size=2))
    policy = load_policy(tmp_path / "run")
    assert POSE in policy.required_keys and not (tmp_path / "run/calibration.html").exists()
    result = anyview.evaluate(policy, "lift", replace(world, cameras="wide", episodes=1)).result
    assert result["depth"] == "stereo" and result["rollouts"][0]["steps"] > 0
