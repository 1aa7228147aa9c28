import numpy as np
from scipy.spatial.transform import Rotation
from support import edit_json

from anyview import Dataset
from anyview.episode import keys
from anyview.evaluation.simulators import World, simulators
from anyview.sim.env import ArmEnv
from anyview.sim.record import record
from anyview.sim.rig import SimCamera, parse_cameras
from anyview.sim.settings import SimSettings

POSE = keys.extrinsics("scene")


def test_a_lab_keeps_its_camera_its_look_and_its_error():
    env = ArmEnv(cameras="front", miscalibration="lab:10,5", own_rig=True)

    def visit(lab, seed):
        reported, true = env.reset(seed=seed, options={"lab": lab})[0][POSE], env.true_pose(0)
        assert np.isclose(np.degrees(Rotation.from_matrix(reported[:3, :3] @ true[:3, :3].T).magnitude()), 10)
        assert env.cameras[0].sees(env.task.landmarks(env.data), true)
        return true, reported[:3, 3] - true[:3, 3], env.model.geom("table").rgba.copy()

    first, other, again = visit(3, 0), visit(4, 0), visit(3, 1)
    assert all(np.array_equal(*pair) for pair in zip(first, again, strict=True))
    assert not any(np.allclose(*pair, atol=1e-3) for pair in zip(first, other, strict=True))


def test_recording_and_evaluation_take_turns_among_the_same_labs(tmp_path):
    settings = SimSettings(cameras="front", episodes=3, labs=2, lab=5, miscalibration="lab:10,5")
    record("lift", tmp_path, settings, size=(16, 16), workers=1)
    dataset = Dataset(tmp_path)
    assert [dataset.episode(i).lab for i in range(3)] == ["lab-5", "lab-6", "lab-5"]
    with simulators(World("lift", parse_cameras("front", (16, 16)), settings), 1) as sims:
        tested = [status.history[0][POSE] for status in sims.reset({i: i for i in range(3)}).values()]
    np.testing.assert_array_equal(tested, dataset.columns[POSE][dataset.bounds[:-1]])


def test_a_recording_begun_before_there_were_labs_goes_on(tmp_path):
    record("lift", tmp_path, SimSettings(episodes=1), size=(16, 16), workers=1)
    edit_json(tmp_path / "meta/anyview.json", lambda notes: notes["source"].pop("labs"))
    assert record("lift", tmp_path, SimSettings(episodes=2), size=(16, 16), resume=True, workers=1)["episodes"] == 2


def test_a_pool_of_poses_is_shared_by_a_labs_episodes_and_by_no_other_lab():
    def poses(lab, seeds):
        env = ArmEnv(cameras=[SimCamera("scene", "wide", (8, 8))], poses=3, lab=lab)
        return {env.reset(seed=seed)[0][keys.extrinsics("scene")].tobytes() for seed in seeds}

    assert len(poses(0, range(20))) == 3
    assert poses(0, range(20, 40)) == poses(0, range(20))
    assert not poses(1, range(20)) & poses(0, range(20))
