"""An SO-101 with two webcams, from its recording to a camera that has moved. The calibration is the real one."""

import json
import re
import shlex
import shutil
import threading
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from lerobot.robots.so_follower import so_follower
from support import shared_file

from anyview import AnyviewError, Dataset, SimSettings, TrainSettings, evaluate, load_policy, record, train
from anyview.calibration.tracker import Lock
from anyview.cameras.failures import Failure
from anyview.cli import main
from anyview.episode import keys
from anyview.geometry.placement import look_at, rigid
from anyview.geometry.poses import exponential, pose_error
from anyview.runtime.align import Aligner
from anyview.runtime.background import Background
from anyview.runtime.offsets import Offset
from anyview.runtime.training_data import dataset_of
from anyview.serving.server import Server
from anyview.sim.catalogue import make_env
from anyview.sim.rig import SimCamera
from anyview.training.nudges import Nudges

SIZE = (192, 256)
RIG = SimSettings(cameras="fixed,wrist", episodes=6, arm="so101", webcam=True, hardware="cheap", world="cluttered")
RGB, WRIST = keys.rgb("scene"), keys.rgb("wrist")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A recording, a `canonical` run and a frozen colour policy, which is given a checkpoint as LeRobot writes one."""
    root = tmp_path_factory.mktemp("so101")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MENAGERIE_ROOT", str(shared_file("robots/menagerie")))
        record("lift", root / "data/pick", RIG, size=SIZE, workers=1)
        brief = TrainSettings(steps=2, batch_size=2, held_out=0)
        train(root / "data/pick", root / "runs/pick", brief, cache=False)
        train(root / "data/pick", root / "colour", replace(brief, geometry="rgb"), cache=False)
        shutil.copytree(root / "colour/checkpoints/last/pretrained_model", stock := root / "outputs/train/act")
        for name in ("training_data.json", "envelope.json"):
            (stock / name).unlink()
        named = {"dataset": {"repo_id": "me/pick", "root": str(root / "data/pick")}}
        (stock / "train_config.json").write_text(json.dumps(named))
        yield SimpleNamespace(root=root, data=root / "data/pick", run=root / "runs/pick", stock=stock)


@pytest.fixture(scope="module")
def deployment(project):
    return load_policy(project.run, background=False, max_delay=600).deployment


@pytest.fixture
def policy(deployment):
    from anyview.runtime.live import LivePolicy

    return LivePolicy(deployment)


def world(seed, placement="fixed", **options):
    env = make_env(
        "lift", [SimCamera("scene", placement, SIZE), SimCamera("wrist", "wrist", SIZE)], replace(RIG, **options)
    )
    env.reset(seed=seed)
    return env


def knock(env, degrees, metres=(0, 0, 0)):
    """Turn and shift the fixed camera in its own axes."""
    env._mounted[0] = env._mounted[0] @ exponential(np.append(np.radians(degrees), metres), np.zeros(3))


def watch(policy, env, steps, each=lambda: None):
    """The expert drives, and the policy looks on. Returns its statuses."""
    statuses = []
    for _ in range(steps):
        policy(env.observe())
        statuses.append(policy.status)
        env.advance(env.express(env.expert()))
        each()
    return statuses


def error(policy, env):
    """Metres at the hand, and degrees. The pose is for an arm whose first joint's zero is taken as right."""
    found, truth = np.array(policy.status["cameras"]["scene"]["base_from_camera"]), env.rig_truth
    first = np.eye(len(truth.joint_offsets))[0] * truth.joint_offsets[0]
    true, assumed = (env.robot.base_from_links(x)["shoulder"] for x in (first, 0 * first))
    return pose_error(true @ np.linalg.inv(assumed) @ found, env.true_pose(0), truth.base_from_ee[:3, 3])


def test_the_recording_is_as_lerobot_makes_it(project):
    data = Dataset(project.data)
    motors = "shoulder_pan shoulder_lift elbow_flex wrist_flex wrist_roll gripper".split()  # noqa: SIM905
    assert data.names(keys.STATE) == data.names(keys.ACTION) == [f"{x}.pos" for x in motors]
    assert (data.fps, data.robot_type, data.notes.robot) == (30, "so101_follower", None)
    assert not {keys.JOINT_POSITIONS, keys.EE_POSE, keys.intrinsics("scene")} & data.columns.keys()
    state, action = (data.columns[key][data.rows(0)] for key in (keys.STATE, keys.ACTION))
    assert np.abs(state[3:, :5] - action[:-3, :5]).mean() < 2 < np.ptp(state[:, :5], axis=0).max()
    assert 0 <= action[:, 5].min() < 10 < 25 < action[:, 5].max() <= 100


@pytest.mark.parametrize("seed", [1, 2])
def test_a_camera_is_found_anywhere_in_its_first_picture(policy, seed):
    env = world(seed, "wide")
    policy(env.observe())
    assert (policy.status["mode"], policy.status["trusted"]) == ("running", True)
    assert np.less(error(policy, env), (0.015, 4)).all()


def test_a_knock_is_reported_once_and_followed(policy):
    env = world(3)
    before = watch(policy, env, 8)
    knock(env, (6, -7, 3), (0.03, 0.02, -0.03))
    after = watch(policy, env, 20)
    assert not any(x["moved"] for x in before + after[12:]) and any(x["moved"] for x in after[:8])
    assert after[-1]["mode"] == "running" and "joint_shifts" not in after[-1] and "slipped" not in after[-1]
    assert np.less(error(policy, env), (0.012, 3)).all()


def test_a_slow_drift_is_followed_without_a_halt(policy):
    env = world(4)
    statuses = watch(policy, env, 37, lambda: knock(env, (0.05, 0.12, 0), (0.0004, 0, 0)))
    assert {x["mode"] for x in statuses} == {"running"}
    assert np.less(error(policy, env), (0.012, 3)).all()


def test_a_camera_that_does_not_show_the_arm_holds_it(policy):
    env = world(5)
    knock(env, (-70, 60, 0))
    observation = env.observe()
    assert policy(observation) == pytest.approx(observation[keys.STATE], abs=1)
    assert policy.status["mode"] == "holding" and "not recognised" in policy.status["reason"]


def test_motors_that_were_calibrated_again_are_noticed_and_told_their_new_targets(policy, deployment):
    env, shifts = world(6, "side"), np.array([0, -7, -9, 0, 0])
    env.arm.offsets += np.radians(shifts)
    found = watch(policy, env, 31)[-1]["joint_shifts"]
    assert [found["shoulder_lift"], found["elbow_flex"]] == pytest.approx([-7, -9], abs=3)
    policy.reset()
    policy(observation := env.observe())
    shift = policy.seen[keys.STATE] - observation[keys.STATE]
    assert shift[1:3] == pytest.approx([-7, -9], abs=3) and shift[0] == shift[5] == 0
    assert policy._supervisor.for_robot(np.zeros((1, 6)))[0] == pytest.approx(-shift, abs=0.05)


def test_a_wrist_camera_that_has_slipped_is_turned_back(policy):
    env = world(7)
    straight = env.observe()[WRIST]
    env._mounted[1] = env._mounted[1] @ exponential(np.radians([-5, 6, 6, 0, 0, 0]), np.zeros(3))
    for _ in range(2):
        policy.reset()
        policy(observation := env.observe())
    assert policy.status["slipped"]["wrist"] == pytest.approx(10, abs=3)
    restored, slipped = (difference(x[WRIST], straight) for x in (policy.seen, observation))
    assert restored < slipped / 2


def difference(a, b):
    """Between the blurred middles of two pictures."""
    a, b = (cv2.blur(x, (5, 5))[40:-40, 50:-50].astype(float) for x in (a, b))
    return np.abs(a - b).mean()


def test_a_frozen_policy_is_shown_its_own_view_with_only_its_dataset(project):
    policy, env = load_policy(project.stock, restore_view=True, background=False, max_delay=600), world(8)
    policy(own := env.observe())
    assert difference(policy.seen[RGB], own[RGB]) < 6
    knock(env, (5, 8, -3), (0.04, -0.02, 0.02))
    policy.reset()
    policy(moved := env.observe())
    assert policy.status["mode"] == "running"
    assert difference(policy.seen[RGB], own[RGB]) < difference(moved[RGB], own[RGB]) / 2
    reds = [
        np.argwhere(x[..., 0] > 3 * x[..., 1:].max(2).astype(int) + 20).mean(0) for x in (policy.seen[RGB], own[RGB])
    ]
    assert np.linalg.norm(np.subtract(*reds)) < 3


def test_a_dataset_that_is_not_where_the_checkpoint_says_is_asked_for(project, tmp_path):
    assert dataset_of(project.run) == dataset_of(project.stock) == project.data
    (tmp_path / "train_config.json").write_text(json.dumps({"dataset": {"repo_id": "me/gone", "root": None}}))
    with pytest.raises(AnyviewError, match=r"--dataset.*hf download me/gone"):
        dataset_of(tmp_path)


def test_eval_tracks_and_holds_the_arm_for_as_long_as_a_search_takes(project, monkeypatch):
    monkeypatch.setattr("anyview.sim.tasks.lift.Lift.step_limit", 50)
    moved = replace(RIG, cameras="side,wrist", episodes=1)
    (end,) = evaluate(load_policy(project.run), "lift", moved, workers=1).result["rollouts"]
    assert end["trusted"] and end["held_steps"] == 60


def test_following_the_advice_of_align_brings_the_camera_back(project):
    aligner, env = Aligner(project.run), world(9)
    knock(env, (-4, 9, 0), (0.06, 0, 0))
    found = aligner.update(env.observe())["scene"]
    assert (found.back, found.by) == (False, "arm")
    assert re.search(r"move it [4-7]\.\d cm left", found.advice()) and "pan it left" in found.advice()
    env._mounted[0] = world(9).true_pose(0)
    assert all(x.back for x in aligner.update(env.observe()).values())


def test_each_word_of_advice_is_the_way_back():
    """The camera looks along x and down, so its right is -y."""
    home = look_at((0, 0, 1), (1, 0, 0))
    for twist, words in [
        ((0, 0, 0, 0, -0.1, 0), "move it 10.0 cm left"),
        ((0, 0, 0, 0.1, 0, 0), "move it 10.0 cm back"),
        ((0, 0, 0, 0, 0, -0.1), "move it 10.0 cm up"),
        ((0, 0, 0.1, 0, 0, 0), "pan it right by 6°"),
        ((0, 0.1, 0, 0, 0, 0), "tilt it up by 6°"),
        ((0.1, 0, 0, 0, 0, 0), "roll it anticlockwise by 6°"),
    ]:
        assert Offset.between(exponential(np.array(twist), home[:3, 3]) @ home, home).advice() == [words]


def test_align_needs_no_robot_and_no_calibration_on_real_video(tmp_path, capsys):
    root = shared_file("droid_video/one_rig")
    trained = Aligner(root, use_arm=False).targets["exterior_1"].rgb
    for shift, code, words in [
        ((0, 0), 0, "back in its place"),
        ((-12, 0), 1, "pan it left"),
        ((0, 9), 1, "tilt it down"),
    ]:
        picture = cv2.warpAffine(trained, np.column_stack([np.eye(2), shift]), trained.shape[1::-1])
        cv2.imwrite(str(file := tmp_path / "now.png"), picture[..., ::-1])
        assert main(["align", str(root), "--camera", f"exterior_1={file}", "--seconds", "0"]) == code
        assert words in capsys.readouterr().out


def test_no_step_waits_for_a_search_and_no_old_pose_outlives_its_scene():
    free, rng = threading.Event(), np.random.default_rng(0)
    tracker = SimpleNamespace(update=lambda _: free.wait() and Lock(rigid(), True, True, None, "fit", True))
    here, there = ({RGB: cv2.resize(rng.integers(256, size=(12, 16, 3), dtype=np.uint8), (160, 120))} for _ in range(2))
    background = Background(tracker, "scene")
    try:
        assert background.update(here, time.monotonic()).failure is Failure.SEARCHING
        free.set()
        assert background.update(here, time.monotonic() + 60).moved
        while background._job is not None:
            background.update(there, time.monotonic() + 60)
        background.update(here, time.monotonic() + 60)
        background._worker.submit(free.clear).result()
        assert background.update(here, time.monotonic()).trusted
        assert background.update(there, time.monotonic()).basis is None
    finally:
        free.set()


def test_a_nudge_moves_the_state_the_hand_and_the_first_targets_alike(project, deployment):
    from anyview.calibration.recovery.dataset import PreparedDataset
    from anyview.calibration.recovery.preparation import open_source

    rig, rows = deployment.policy.rig, np.arange(8)
    data = PreparedDataset(open_source(Dataset(project.data), known=rig), rig)
    nudges = Nudges.of(data, deployment.policy.config)
    batch = {key: data.columns[key][rows] for key in (keys.STATE, keys.EE_POSE)} | {keys.ACTION: np.zeros((8, 12, 6))}
    moved = nudges.apply(batch, rows, nudges.draw(8, np.random.default_rng(0)))
    assert moved[keys.EE_POSE] == pytest.approx(rig.motion(moved).base_from_ee, abs=1e-5)
    shifts = moved[keys.STATE] - batch[keys.STATE]
    assert shifts[:, :5].any() and not shifts[:, 5].any() and not moved[keys.ACTION][:, -1].any()
    assert moved[keys.ACTION][:, 0] == pytest.approx(shifts * 8 / 9, abs=1e-4)


class Bench:
    """The simulator behind a motor bus and two video captures."""

    def __init__(self, monkeypatch):
        self.env, self.sent, self.torque, bench = world(10), [], None, self
        self.seen = self.env.observe()

        class Bus:
            is_connected, is_calibrated, torque_disabled = False, True, nullcontext

            def __init__(self, port, motors, calibration):
                self.motors = motors

            def connect(self):
                self.is_connected = True

            def disconnect(self, disable_torque):
                self.is_connected, bench.torque = False, not disable_torque

            def sync_read(self, register, num_retry):
                return dict(zip(self.motors, bench.seen[keys.STATE].tolist(), strict=True))

            def sync_write(self, register, values):
                bench.sent.append(np.array([values[name] for name in self.motors]))
                bench.env.advance(bench.sent[-1])
                bench.seen = bench.env.observe()

            configure_motors = set_operating_mode = write = lambda *_: None

        class Capture:
            def __init__(self, index, backend=None):
                self.key, self.values = {0: RGB, 2: WRIST}[index], {}

            def set(self, name, value):
                self.values[name] = value
                return True

            def get(self, name):
                return self.values.get(name, 0)

            def read(self):
                time.sleep(0.01)
                return True, bench.seen[self.key][..., ::-1].copy()

            isOpened = release = lambda _: True

        monkeypatch.setattr(so_follower, "SerialMotorsBus", Bus)
        monkeypatch.setattr(cv2, "VideoCapture", Capture)


def test_the_how_to_runs_through_lerobots_own_follower_and_cameras(project, monkeypatch, capsys):
    """As it is written, but for smaller pictures, a free port, an end to each command, and no training."""
    monkeypatch.chdir(project.root)
    monkeypatch.setattr("lerobot.robots.robot.HF_LEROBOT_CALIBRATION", project.root / "motors")
    bench, servers, run, results = Bench(monkeypatch), [], Server.run, []
    monkeypatch.setattr(Server, "run", lambda self: (servers.append(self), run(self))[-1])
    knock(bench.env, (3, 5, 0), (0.02, 0, 0))
    bench.seen = bench.env.observe()
    page = (Path(__file__).parents[2] / "docs" / "live.md").read_text(encoding="utf-8")
    script = "".join(re.findall(r"```bash\n(.*?)```", page, re.DOTALL)).replace("\\\n", " ")
    robot = re.search(r"ROBOT=\((.*?)\)\n", script, re.DOTALL)[1].replace("\n", " ")
    robot = robot.replace("640", "256").replace("480", "192").replace("fps: 30", "fps: 30, warmup_s: 1")
    try:
        for line in (x for x in script.splitlines() if x.startswith("anyview") and " realsense" not in x):
            arguments = shlex.split(line.replace('"${ROBOT[@]}"', robot), comments=True)[1:]
            if arguments[0] == "train":
                assert Path(arguments[-1], "checkpoints").is_dir()
            elif arguments[0] == "serve":
                (thread := threading.Thread(target=main, args=([*arguments, "--port", "0"],))).start()
                while thread.is_alive() and not (servers and servers[0].listening.wait(0.1)):
                    time.sleep(0.1)
            else:
                arguments = [servers[0].url if x.startswith("ws:") else x for x in arguments]
                capsys.readouterr()
                main([*arguments, "--json", "--seconds", "0" if arguments[0] == "align" else "2"])
                printed = "".join(capsys.readouterr())  # While the server runs here too, all goes to stderr.
                results.append((arguments[0], json.JSONDecoder().raw_decode(printed, printed.index("{\n"))[0]))
    finally:
        for server in servers:
            server.stop()
            thread.join()
    runs, aligns = ([x for name, x in results if name == command] for command in ("run", "align"))
    assert len(runs) == 3 and len(bench.sent) == sum(x["steps"] for x in runs) == 180 and bench.torque
    assert all(x["held_steps"] < x["steps"] and x["status"]["cameras"]["scene"]["trusted"] for x in runs)
    assert np.abs(np.diff(bench.sent[:60], axis=0))[:, :5].max() < 15
    assert len(aligns) == 2 and not any(x["back"] for x in aligns)
    assert "pan it left" in aligns[0]["cameras"]["scene"]["advice"] and Path("align.jpg").exists()


def test_the_simulator_is_a_lerobot_robot_too(project, capsys):
    robot = (
        "type=anyview_sim arm=so101 webcam=true world=cluttered hardware=cheap camera_set=fixed,wrist size=[192,256]"
    )
    options = [f"--robot.{x}" for x in robot.split()]
    assert main(["run", str(project.run), *options, "--seconds", "0.2", "--no-background", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["held_steps"] == 0


@pytest.mark.parametrize(
    ("line", "words"),
    [("run RUN", "--robot.type"), ("run RUN --robot.type=so102", "so102"), ("align RUN", "--camera")],
)
def test_a_robot_that_is_not_named_well_is_refused(line, words, capsys):
    assert main(line.split()) == 1
    assert words in capsys.readouterr().err
