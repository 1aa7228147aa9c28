"""The adapter on a stand-in, which runs anywhere, and then on robosuite itself where that is installed."""

from importlib.util import find_spec

import numpy as np
import pytest
import robosuite_files
import tiny_suite
from numpy.testing import assert_allclose, assert_array_equal

from anyview import AnyviewError, Dataset, load_policy
from anyview.calibration.importing import import_dataset
from anyview.episode import keys
from anyview.evaluation.evaluate import evaluate
from anyview.importers.robomimic import RobomimicReader
from anyview.importers.settings import ImportSettings
from anyview.sim.catalogue import make_env
from anyview.sim.demonstrate import run_expert
from anyview.sim.record import record
from anyview.sim.rig import SimCamera, parse_cameras
from anyview.sim.settings import SimSettings
from anyview.training.settings import TrainSettings
from anyview.training.train import train

installed = find_spec("robosuite") is not None
real = pytest.mark.skipif(not installed, reason="robosuite is not installed")


@pytest.fixture
def stand_in(monkeypatch):
    tiny_suite.stand_in(monkeypatch)


def assert_runs_as_imported(path, env, episode, frames, rgb_share):
    for frame in range(frames):
        seen = env.observe()
        for key, values in episode.columns().items():
            if key != keys.ACTION:
                close = np.isclose(seen[key], values[frame], rtol=0, atol=2 if values.dtype == np.uint8 else 1e-3)
                assert close.mean() >= (rgb_share if "images" in key else 1), key
        env.advance(episode.action[frame])
    assert env.actions.spec == RobomimicReader(path, ImportSettings()).action_spec


def own_cameras(episode):
    return [SimCamera(name, x.mount.replace("static", "own"), x.rgb.shape[1:3]) for name, x in episode.cameras.items()]


def test_a_running_scene_looks_and_acts_as_its_imported_file_does(tmp_path, stand_in):
    path = tiny_suite.write(tmp_path / "a.hdf5")
    episode = RobomimicReader(path, ImportSettings()).read("demo_1")
    env = make_env(f"robosuite:{path}", own_cameras(episode), SimSettings())
    env.reset(seed=0)
    assert_runs_as_imported(path, env, episode, 4, 0.99)
    assert_allclose(env.inner.told, np.outer(np.arange(4) / 4, np.ones(7)), atol=1e-6)
    assert_allclose(env.workspace.centre, (0.56, 0, -0.1))


def test_a_policy_from_an_imported_file_is_evaluated_with_its_own_cameras_or_moved_ones(tmp_path, stand_in):
    path = tiny_suite.write(tmp_path / "a.hdf5")
    import_dataset(path, tmp_path / "data", ImportSettings(), workers=1, check=False)
    train(tmp_path / "data", tmp_path / "run", TrainSettings(geometry="pointmap", steps=1, batch_size=2))
    policy, azimuths = load_policy(tmp_path / "run"), set()
    for cameras in ("own", "front"):
        result = evaluate(policy, f"robosuite:{path}", SimSettings(cameras=cameras, episodes=2), workers=1).result
        assert [x["steps"] for x in result["rollouts"]] == [3, 3]
        azimuths |= {x["azimuth"] for x in result["rollouts"]}
    assert len(azimuths) == 3
    with pytest.raises(AnyviewError, match=r"Only an outside simulator"):
        evaluate(policy, "lift", SimSettings(cameras="own"))


def test_a_task_without_an_expert_points_to_import(tmp_path, stand_in):
    with pytest.raises(AnyviewError, match="anyview import"):
        record("robosuite:Door", tmp_path / "data", SimSettings())
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("isaac:Lift", "Choose from: robosuite"),
        ("robosuite:absent.hdf5", "Cannot read absent.hdf5"),
        ("robosuite:lift", "Choose from: Lift" if installed else "extra `robosuite`"),
    ],
)
def test_a_task_that_cannot_be_made_is_refused(task, message):
    with pytest.raises(AnyviewError, match=message):
        make_env(task, (), SimSettings())


@real
def test_robosuites_expert_lifts_and_a_seed_gives_one_episode():
    env = make_env("robosuite:WideLift", (), SimSettings())
    runs = [(run_expert(env, seed)[keys.EE_POSE], env.succeeded) for seed in (0, 1, 2, 0)]
    assert all(succeeded for _, succeeded in runs)
    assert_array_equal(runs[0][0], runs[3][0])
    assert np.abs(runs[0][0][-1] - runs[1][0][-1]).max() > 0.03


@real
def test_robosuites_lift_is_recorded(tmp_path):
    record("robosuite:Lift", tmp_path / "data", SimSettings(episodes=1), size=(32, 32), workers=1)
    dataset = Dataset(tmp_path / "data")
    hands = dataset.notes.robot.base_from_ee(dataset.columns[keys.JOINT_POSITIONS])
    assert_allclose(hands, dataset.columns[keys.EE_POSE], atol=1e-5)


@real
@pytest.mark.parametrize("task", ["Door", "PickPlaceCan", "TwoArmLift"])
def test_robosuites_other_tasks_run(task):
    env = make_env(f"robosuite:{task}", parse_cameras("front,wrist", (16, 16)), SimSettings())
    env.reset(seed=0)
    assert env.step(np.zeros(env.action_space.shape))[0] in env.observation_space


@real
@pytest.mark.parametrize("robot", ["Panda", "PandaOmron"])
def test_files_that_robosuite_wrote_give_its_geometry_and_run_as_they_import(tmp_path, robot):
    states = robosuite_files.collect(tmp_path, robot)
    path = robosuite_files.add_pictures(states, 96)
    for settings in (ImportSettings(), ImportSettings(replay="wide,side,wrist")):
        errors = robosuite_files.measure(path, settings)
        assert all(x["points"] > 1 for x in errors.values())
        # In a stored picture, a lone pixel between two edges keeps anti-aliasing's offset.
        assert errors["table"]["worst" if settings.replay else "99%"] < 2 and errors["hand"]["worst"] < 0.01
        assert errors["between cameras"]["99%"] < 2 and errors["cube"]["median"] < 0.1 and errors["cube"]["worst"] < 5

    episode = RobomimicReader(path, ImportSettings()).read("demo_1")
    env = make_env(f"robosuite:{states}", own_cameras(episode), SimSettings())
    env.reset(seed=0)
    robosuite_files.restore(env.inner, path, "demo_1")
    env.watch()
    assert_runs_as_imported(path, env, episode, 1, 0.85)
