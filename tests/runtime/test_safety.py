"""The arm does not move when it should not."""

import shutil
import time
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lerobot.processor import AbsoluteActionsProcessorStep
from live import envelope, running
from numpy.testing import assert_allclose, assert_array_equal
from support import shared_file

from anyview import AnyviewError, Dataset, DatasetWriter, RemotePolicy, load_policy
from anyview.episode import keys
from anyview.geometry.placement import rigid
from anyview.geometry.poses import pose_error
from anyview.robots.panda import PANDA
from anyview.runtime import lerobot_robot as robots
from anyview.runtime import policy as runner
from anyview.runtime.deployment import Deployment
from anyview.runtime.envelopes import envelope_from_statistics, envelope_of
from anyview.runtime.live import LivePolicy
from anyview.runtime.safety.demonstrated import Demonstrations, demonstrated_limits, limits_from_statistics
from anyview.runtime.safety.guard import Guard, Rules
from anyview.runtime.safety.limiter import Limiter
from anyview.runtime.safety.watch import CameraRules
from anyview.runtime.settings import LiveSettings
from anyview.sim.lerobot_robot import SimArm, SimArmConfig, SimLeader
from anyview.store.statistics import describe

RGB, DEPTH, POSE = (key("scene") for key in (keys.rgb, keys.depth, keys.extrinsics))
pytestmark = pytest.mark.usefixtures("hurried")


@pytest.fixture(scope="module")
def model(how_to):
    return runner.load_policy(how_to.run, "cpu")


@pytest.fixture(scope="module")
def shown(how_to):
    """The first demonstration's actions and first frame, and the most that any joint's command changed in one step."""
    dataset = Dataset(how_to.data)
    actions = [dataset.columns[keys.ACTION][dataset.rows(x)] for x in range(len(dataset))]
    fastest = max(np.abs(np.diff(x, axis=0))[:, :7].max() for x in actions)
    first = {key: x[0] for key, x in dataset.episode(0, [0]).columns().items()}
    return SimpleNamespace(actions=actions[0], fastest=fastest, first=first)


def scripted(model, chunks, steps=4, stock=False, **options):
    """The deployment of a policy whose model gives `chunks(observation)`."""
    model = model.with_rig(model.rig)
    model.config, model.envelope = replace(model.config), None if stock else model.envelope
    model.config.n_action_steps = steps
    deployment = Deployment(model, LiveSettings(background=False, **options))
    deployment.policy.plan = lambda seen, **_: np.array(chunks(seen[-1]), np.float32)
    return deployment


def onwards(shown, steps=4):
    """Goes on along the demonstration from wherever the arm is, at half its speed."""
    path = np.repeat(shown.actions[:20], 2, axis=0)
    path = np.concatenate([path[:1], (path[1:] + path[:-1]) / 2])

    def chunks(seen):
        nearest = np.abs(path - seen.get("last_action", seen[keys.STATE]))[:, :7].sum(1).argmin()
        return path[np.minimum(nearest + 1 + np.arange(steps), len(path) - 1)]

    return chunks


def drive(policy, arm, steps, spoil=lambda observation, step: observation):
    """The commands and the statuses of an episode whose observations pass through `spoil`."""
    policy.reset()
    commands, statuses = [], []
    for step in range(steps):
        commands.append(policy(spoil(arm.observe(), step)))
        statuses.append(policy.status)
        arm.act(commands[-1])
    return np.array(commands), statuses


def sent_to(follower):
    commands, send = [], follower.send_action
    follower.send_action = lambda action: (commands.append(dict(action)), send(action))[1]
    return commands


class Reversed(SimArm):
    """The same motors, listed from the gripper to the base."""

    @property
    def action_features(self):
        return dict(reversed(super().action_features.items()))


def test_motors_are_matched_by_name_and_run_at_the_checkpoints_rate(how_to, model, shown):
    deployment, sent = scripted(model, onwards(shown)), []
    for follower in (SimArm(), Reversed()):
        sent.append(sent_to(follower))
        how_to.wrapped(follower).run(LivePolicy(deployment), seconds=0.5)
    assert len(sent[0]) == 10 and sent[0] == sent[1] and sent[0][0] != sent[0][-1]
    arm = how_to.wrapped()
    arm.names[keys.ACTION][0] = "base.pos"
    with pytest.raises(AnyviewError, match=r"joint1\.pos, which the robot lacks"):
        arm.run(LivePolicy(deployment), seconds=0.5)


def test_the_hand_is_the_link_that_the_demonstrations_had(how_to, model, shown):
    arm, policy = how_to.wrapped(end_effector="link7"), LivePolicy(scripted(model, onwards(shown)))
    start = arm.device.env.arm.base_from_ee
    arm.run(policy, seconds=0.05)
    assert_allclose(policy.seen[keys.EE_POSE], start, atol=1e-5)


def test_a_robot_in_another_unit_is_refused_before_it_moves(how_to, model):
    follower = SimArm()
    follower.config, sent = SimpleNamespace(use_degrees=False), sent_to(follower)
    follower.connect()
    with pytest.raises(AnyviewError, match="degrees units and the robot's in normalised"):
        robots.CalibratedRobot(follower).run(LivePolicy(Deployment(model)), seconds=0.5)
    assert not sent


@pytest.mark.parametrize("stock", [False, True])
def test_a_joint_that_reads_zero_holds_the_arm_for_as_long_as_it_does(how_to, model, shown, stock):
    def spoil(observation, step):
        observation[keys.STATE][3] = 0 if step in (5, 9, 10, 11) else observation[keys.STATE][3]
        return observation

    deployment = scripted(model, onwards(shown), stock=stock, self_calibrate=False)
    commands, statuses = drive(LivePolicy(deployment), how_to.wrapped(), 16, spoil)
    assert [t for t, x in enumerate(statuses) if x["mode"] == "holding"] == [5, 9, 10, 11]
    assert "reads 0" in statuses[5]["reason"] and not statuses[5]["trusted"]
    assert_array_equal(commands[[5, 9, 10, 11]], commands[[4, 8, 8, 8]])
    assert np.abs(np.diff(commands, axis=0))[:, :7].max() < 1.5 * shown.fastest


@pytest.mark.parametrize("spoil", [lambda x: x + np.eye(8)[0] * 60, lambda x: x * 100 / 180])
def test_an_arm_far_from_the_demonstrations_or_in_other_units_is_held_where_it_stands(how_to, shown, spoil):
    policy, seen = load_policy(how_to.run, "cpu"), how_to.wrapped().observe()
    seen[keys.STATE] = spoil(seen[keys.STATE])
    for command in [policy(seen), policy(seen), *policy.plan(seen)]:
        assert_allclose(command[:7], seen[keys.STATE][:7], atol=1e-4)
    assert policy.status["mode"] == "holding" and "far from any demonstration" in policy.status["reason"]


def test_a_first_reading_that_may_be_false_gets_no_command(how_to):
    policy, seen = load_policy(how_to.run, "cpu"), how_to.wrapped().observe()
    seen[keys.STATE][3] = 0
    with pytest.raises(AnyviewError, match=r"joint4\.pos reads 0.*no command"):
        policy(seen)


@pytest.fixture
def clock(monkeypatch):
    """Gives a function that makes time pass at once."""
    skipped = [0.0]
    late = SimpleNamespace(monotonic=lambda: time.monotonic() + skipped[0], perf_counter=time.perf_counter)
    for module in ("runtime.safety.guarded", "serving.server"):
        monkeypatch.setattr(f"anyview.{module}.time", late)
    return lambda seconds: skipped.__setitem__(0, skipped[0] + seconds)


def test_a_chunk_from_before_a_pause_is_dropped(how_to, model, shown, clock, monkeypatch):
    plans, chunks = [], onwards(shown)
    with running(scripted(model, lambda x: (plans.append(x), chunks(x))[1], self_calibrate=False)) as server:
        arm, policy = how_to.wrapped(), RemotePolicy(server.url)
        commands, _ = drive(policy, arm, 4)
        exchange = policy._exchange
        with monkeypatch.context() as patch:
            patch.setattr(policy, "_exchange", lambda request: (exchange(request), clock(15))[0])
            assert_array_equal(policy(arm.observe()), commands[-1])
        assert policy.status["mode"] == "holding" and "stale" in policy.status["reason"]
        policy(arm.observe())
        assert (policy.status["mode"], len(plans)) == ("running", 3)
        clock(15)  # This time it is the robot's program that pauses.
        policy(arm.observe())
        policy.close()
    assert len(plans) == 4


def frozen(*frozen_keys):
    first = {}
    return lambda seen: seen | {key: first.setdefault(key, seen[key]) for key in frozen_keys}


@pytest.mark.parametrize("from_step", [0, 5])
@pytest.mark.parametrize(
    ("fault", "words", "steps"),
    [
        (lambda: lambda x: x | {DEPTH: 0 * x[DEPTH]}, "depth is almost empty", 0),
        (
            lambda: lambda x: x | {RGB: np.random.default_rng(0).integers(6, size=x[RGB].shape, dtype=np.uint8)},
            "blank",
            0,
        ),
        (lambda: lambda x: x | {DEPTH: 4 * x[DEPTH]}, "unit of its depth", 0),
        (lambda: frozen(RGB, DEPTH), "frozen", 10),
        (lambda: frozen(RGB), "frozen", 10),
    ],
)
def test_a_blind_or_frozen_camera_holds_the_arm(how_to, model, shown, fault, words, steps, from_step):
    arm, spoil = how_to.wrapped(), fault()
    policy = LivePolicy(scripted(model, onwards(shown, 100), 100))
    commands, statuses = drive(policy, arm, from_step + steps + 4, lambda x, t: spoil(x) if t >= from_step else x)
    assert all(x["mode"] == "running" for x in statuses[:from_step])
    for status in statuses[from_step + steps :]:
        assert (status["mode"], status["trusted"]) == ("holding", False) and words in status["reason"]
    assert np.ptp(commands[from_step + steps :], axis=0).max() == 0


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("tracked", [False, True])
def test_a_knock_in_a_long_chunk_is_seen_at_once(how_to, model, shown, tracked, remote):
    arm = how_to.wrapped(SimArm(SimArmConfig(bump="10,5")))
    env, deployment = arm.device.env, scripted(model, onwards(shown, 100), 100, self_calibrate=tracked)
    with running(deployment) as server, RemotePolicy(server.url) as client:
        _, statuses = drive(client if remote else LivePolicy(deployment), arm, 24)
    before, at, last = statuses[env._bump_step - 1], statuses[env._bump_step], statuses[-1]
    assert before["mode"] == "running" and (tracked or not before["trusted"])
    if tracked:
        assert at["moved"] and last["mode"] == "running"
        found = np.array(last["cameras"]["scene"]["base_from_camera"])
        assert np.less(pose_error(found, env.true_pose(0), env.task.centre), (0.02, 2)).all()
    else:
        assert all(x["mode"] == "holding" and "has moved" in x["reason"] for x in statuses[env._bump_step :])


@pytest.mark.parametrize(("cameras", "mode"), [("fixed", "running"), ("side", "holding")])
def test_a_checkpoint_alone_tracks_its_camera_and_believes_no_pose_unchecked(how_to, tmp_path, cameras, mode):
    policy = load_policy(shutil.copytree(how_to.run / "checkpoints/last/pretrained_model", tmp_path / "model"))
    arm = how_to.wrapped(SimArm(SimArmConfig(camera_set=cameras)), calibration=how_to.folder / "lens.json")
    assert policy.deployment.rig.tracked == ("scene",) and POSE not in arm.observe()
    for _ in range(6):
        arm.device.send_action(SimLeader(arm.device).get_action())
    status = drive(policy, arm, 2)[1][-1]
    found = np.array(status["cameras"]["scene"]["base_from_camera"])
    right = np.less(pose_error(found, arm.device.env.true_pose(0), arm.device.env.task.centre), (0.02, 2)).all()
    assert (status["mode"], status["trusted"]) == (mode, right)


@pytest.fixture(scope="module")
def real():
    """Rules from real episodes, and the frames of the last of them."""
    dataset = Dataset(shared_file("droid_video/one_rig"))
    config = SimpleNamespace(cameras=dict.fromkeys(dataset.mounts, (192, 320)))
    envelope, columns = envelope_of(dataset, config, None, None, ()), dataset.episode(12).columns()
    cameras = {
        name: CameraRules(x, move="borne" if x.roams else "holds", stands=x.stands, as_trained=x.stands)
        for name, x in envelope.outlooks.items()
    }
    frames = [{key: x[t] for key, x in columns.items()} for t in range(dataset.length(12))]
    return Rules(envelope.limits, cameras), frames


def test_real_video_holds_the_arm_only_when_a_camera_is_swapped_or_moved(real):
    (rules, frames), (first, second) = real, map(keys.rgb, ("exterior_1", "exterior_2"))
    assert [x.stands for x in rules.cameras.values()] == [True, True, False]
    guard = Guard(Rules.from_dict(rules.as_dict()))
    assert not any(map(guard.see, frames))
    assert "swapped" in Guard(rules).see(frames[0] | {first: frames[0][second], second: frames[0][first]})
    assert "'exterior_1' does not stand" in Guard(rules).see(frames[0] | {first: np.roll(frames[0][first], 70, 1)})
    assert "'exterior_2' has moved" in guard.see(frames[-1] | {second: np.roll(frames[-1][second], 20, 1)})
    assert guard.see(frames[-1]) is None


def test_a_pose_from_training_is_not_believed_of_a_picture_from_elsewhere(real):
    (rules, frames), key = real, keys.rgb("exterior_1")
    outlook = rules.cameras["exterior_1"].outlook
    outlook = replace(outlook, places=(replace(outlook.places[0], base_from_camera=np.eye(4)),))
    posed = Rules(rules.limits, {"exterior_1": CameraRules(outlook, stands=True)})
    seen = frames[0] | {keys.extrinsics("exterior_1"): np.eye(4)}
    moved = seen | {key: np.roll(seen[key], 40, 1)}
    assert Guard(posed).see(seen) is None and "shows another view" in Guard(posed).see(moved)
    assert Guard(posed).see(moved | {keys.extrinsics("exterior_1"): rigid(None, (0.1, 0, 0))}) is None


def test_cameras_that_trade_names_hold_the_arm(trained, recorded):
    policy, seen = load_policy(trained, "cpu"), {key: x[0] for key, x in Dataset(recorded).episode(0).columns().items()}
    crossed = {
        key(a): seen[key(b)] for key in (keys.rgb, keys.depth) for a, b in [("scene", "wrist"), ("wrist", "scene")]
    }
    assert not policy(seen | crossed)[:6].any() and "swapped" in policy.status["reason"]


numbers = st.one_of(st.floats(-400, 400), st.floats(allow_nan=True, allow_infinity=True, width=32), st.just(0.0))
entries = st.dictionaries(st.integers(0, 7), numbers, max_size=8)
faults = st.sampled_from([None, None, None, RGB, DEPTH, POSE])


@settings(max_examples=40)
@given(st.lists(st.tuples(entries, entries, faults), min_size=4, max_size=12), st.booleans())
def test_whatever_comes_in_no_command_is_outside_the_limits_or_over_the_speed_cap(model, shown, script, stock):
    seen = shown.first
    wanted = seen[keys.STATE].copy()
    policy = LivePolicy(scripted(model, lambda _: [wanted], 1, stock, self_calibrate=False))
    commands, (low, high) = [wanted.copy(), policy(seen)], np.degrees([x.limits for x in PANDA.joints[:7]]).T
    for readings, outputs, fault in script:
        state = seen[keys.STATE].copy()
        state[list(readings)], wanted[list(outputs)] = list(readings.values()), list(outputs.values())
        try:
            commands.append(policy(seen | {keys.STATE: state} | ({fault: 0 * seen[fault]} if fault else {})))
        except AnyviewError:
            continue
    commands = np.array(commands)
    assert np.isfinite(commands).all() and ((low <= commands[:, :7]) & (commands[:, :7] <= high)).all()
    assert ((commands[:, 7] >= 0) & (commands[:, 7] <= 100)).all()
    assert np.abs(np.diff(commands, axis=0))[:, :7].max() <= 1.5 * shown.fastest + 1e-3


@pytest.mark.parametrize("space", ["ee_delta", "ee_absolute", "joint_delta"])
@given(seed=st.integers(0, 2**31))
def test_the_other_action_spaces_keep_to_the_demonstrations_speed(space, seed):
    limits, rng = envelope(space).limits, np.random.default_rng(seed)
    limiter, joints = Limiter(limits), envelope(space).routes[0][0].copy()
    limiter.read({keys.JOINT_POSITIONS: joints, keys.EE_POSE: PANDA.base_from_ee(joints)})
    bias = rng.normal(0, 9, limits.drive.size)
    commands = np.array([limiter.limit(bias + rng.normal(0, 3, len(bias))) for _ in range(150)])[:, :-1]
    moves = commands if limits.drive.relative else np.diff(commands, axis=0)
    assert np.abs(moves[:, :3]).max() < (0.3 if space == "joint_delta" else 0.08) and np.abs(moves).max() < 0.5
    if space == "ee_delta":
        assert np.abs(np.cumsum(commands[:, :3], axis=0)).max() < 0.55
    if space == "joint_delta":
        low, high = np.transpose([x.limits for x in PANDA.joints[:7]])
        assert ((low < (path := joints[:7] + np.cumsum(commands, axis=0))) & (path < high)).all()


def test_a_command_from_no_checkpoint_keeps_to_the_models_limits_and_a_motors_speed(how_to):
    arm = how_to.wrapped(fps=20)
    sent, start = sent_to(arm.device), arm.observe()[keys.STATE]
    arm.run(type("Wild", (), {"reset": lambda _: None, "__call__": lambda *_: np.full(8, 999.0)})(), seconds=1.5)
    commands = np.array([start, *(list(x.values()) for x in sent)])[:, :7]
    assert 20 * np.abs(np.diff(commands, axis=0)).max() < 271
    assert_allclose(commands.max(0), np.degrees([x.limits[1] for x in PANDA.joints[:7]]), atol=1e-3)


@pytest.mark.parametrize(("tick", "unit"), [(360 / 4095, "degrees"), (200 / 2400, "normalised"), (1e-9, None)])
def test_a_stock_recording_shows_its_unit_by_the_motors_smallest_step(tick, unit):
    state = (np.rint(np.random.default_rng(0).normal(0, 1, (3000, 6)).cumsum(0).clip(-90, 90) / tick) * tick).astype(
        "f4"
    )
    names = dict.fromkeys((keys.STATE, keys.ACTION), ("a.pos", "b.pos", "c.pos", "d.pos", "e.pos", "gripper.pos"))
    shown = Demonstrations({keys.STATE: state, keys.ACTION: state}, np.array([0, 3000]), 30, names=names)
    assert demonstrated_limits(shown).unit == unit


def test_statistics_of_relative_actions_do_not_bound_absolute_commands(model):
    before, after = model._before.steps, model._after.steps
    plain = envelope_from_statistics(model.config, before, after, None).limits
    small = deepcopy(next(x for x in after if hasattr(x, "stats")))
    small.stats[keys.ACTION] = {name: 0.01 * x for name, x in small.stats[keys.ACTION].items()}
    relative = envelope_from_statistics(model.config, before, [small, AbsoluteActionsProcessorStep(enabled=True)], None)
    assert plain.drive.space == relative.limits.drive.space == "joint_absolute"
    assert_allclose(relative.limits.action.low[:7], small.stats[keys.STATE]["min"][:7], atol=1e-4)
    assert np.isinf(envelope_from_statistics(model.config, before, [small, object()], None).limits.action.low).all()


def test_a_short_recording_does_not_narrow_what_a_stock_policy_learned(how_to, model, tmp_path):
    dataset = Dataset(how_to.data)
    with DatasetWriter(tmp_path / "few", dataset.fps, dataset.notes.action_spec) as writer:
        writer.add(dataset.episode(0, range(5)))
    action = scripted(model, None, stock=True, dataset=tmp_path / "few").rules.limits.action
    commands = dataset.columns[keys.ACTION]
    assert ((action.low <= commands + 1e-3) & (commands - 1e-3 <= action.high)).all(1).mean() > 0.6


def test_a_mobile_base_is_held_at_no_speed():
    state = np.c_[np.random.default_rng(0).normal(20, 9, (500, 6)), np.tile([[0.2], [0], [0], [0], [-0.2]], (100, 3))]
    own = [*(f"arm_{x}.pos" for x in "abcde"), "arm_gripper.pos", "x.vel", "y.vel", "theta.vel"]
    columns = {keys.STATE: state, keys.ACTION: state}
    limiter = Limiter(
        demonstrated_limits(Demonstrations(columns, np.array([0, 500]), 30, None, dict.fromkeys(columns, own)))
    )
    limiter.read({keys.STATE: state[0]})
    assert_allclose(limiter.limit(state[0])[6:], 0.2)
    assert_allclose(limiter.hold(), [*state[0, :6], 0, 0, 0], atol=1e-5)
    assert limits_from_statistics(9, dict.fromkeys(columns, describe(state)), None).drive.spec is None
