import json

import numpy as np
import pytest
import torch
from support import rewrite

from anyview import AnyviewError, Dataset, DatasetWriter
from anyview.cli import main
from anyview.episode import keys
from anyview.episode.batch import as_batch, view_of
from anyview.sim.record import record
from anyview.sim.settings import SimSettings
from anyview.store.mixture import mixed, open_parts
from anyview.store.repairs import note
from anyview.training.plan import make_plan
from anyview.training.settings import TrainSettings


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """Another task, from one camera of another shape."""
    root = tmp_path_factory.mktemp("other") / "push"
    record("push", root, SimSettings(cameras="front", episodes=2), size=(96, 144), workers=1)
    return root


def plan_for(*roots, **settings):
    return make_plan(mixed(open_parts(roots)), TrainSettings(**settings), {}, "cpu", True)


def test_a_mixture_keeps_each_frames_action_task_and_geometry(recorded, other):
    plan, first, second = plan_for(recorded, other), Dataset(recorded), Dataset(other)
    mixture = plan.frames.dataset
    assert (len(mixture), plan.config.cameras) == (8, {"scene": (40, 48)})
    rows = np.array([first.frame_count + 3, 5])
    tasks = [mixture.tasks[x] for x in mixture.columns[keys.TASK_INDEX][rows, 0]]
    assert tasks == [second.tasks[0], first.tasks[0]]
    assert np.array_equal(mixture.columns[keys.ACTION][rows[0]], second.columns[keys.ACTION][3])

    mixed = view_of(as_batch(plan.frames.read(rows)), "scene")
    for row, (dataset, frame) in enumerate([(second, 3), (first, 5)]):
        alone = view_of(as_batch(dataset.episode(0, [frame]).columns()), "scene").resize((40, 48))
        torch.testing.assert_close(mixed.pointmap()[0][row], alone.pointmap()[0][0])
        torch.testing.assert_close(mixed.rgb[row], alone.rgb[0], atol=1 / 255, rtol=0)


def test_the_command_trains_on_several_datasets_and_leaves_out_the_untrusted(recorded, other, tmp_path, capsys):
    with DatasetWriter(tmp_path / "copy", 20, Dataset(other).notes.action_spec) as writer:
        writer.add(Dataset(other).episode(0))
    note(tmp_path / "copy", {"untrusted": {"scene": [0]}}, complete=True)
    arguments = ["train", recorded, other, tmp_path / "copy", "--steps", 2, "--out", tmp_path / "run", "--json"]
    assert main(list(map(str, arguments))) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["geometry"], result["left_out"]) == ("canonical", [8])


def test_actions_that_mean_different_things_are_not_mixed(other, tmp_path):
    record("push", tmp_path / "poses", SimSettings(episodes=1, actions="ee_absolute"), size=(16, 16), workers=1)
    with pytest.raises(AnyviewError, match=r"cannot be mixed: the action space .*ee_delta.*ee_absolute"):
        mixed(open_parts([other, tmp_path / "poses"]))


def test_a_fault_names_its_dataset(other, tmp_path):
    flat = rewrite(other, tmp_path / "flat", lambda columns, _: columns.pop(keys.depth("scene")))
    with pytest.raises(AnyviewError, match=r"In .*flat: Camera 'scene' has no depth"):
        plan_for(other, flat, geometry="canonical")


def one_pose(columns, _):
    for camera in ("scene", "wrist"):
        columns[keys.extrinsics(camera)][:] = np.diag([1, -1, -1, 1])


DEPTHS = [keys.depth("scene"), keys.depth("wrist")]


@pytest.mark.parametrize(
    ("dropped", "change", "policy", "expected", "reason"),
    [
        ([], None, None, ("canonical", "gripper", []), "depth and calibration for: scene, wrist"),
        ([], None, "flowmatch", ("rope", "gripper", []), "depth and calibration"),
        (DEPTHS[1:], None, None, ("canonical", "gripper", ["wrist"]), "Colour alone comes from: wrist"),
        ([keys.EE_POSE], None, None, ("canonical", "base", []), "fixed to the base"),
        (DEPTHS, None, None, ("rays", "gripper", []), "no depth"),
        (DEPTHS, one_pose, None, ("rgb", "gripper", []), "rays do harm"),
        (
            [keys.extrinsics("scene"), keys.extrinsics("wrist")],
            None,
            None,
            ("rgb", "gripper", []),
            "no trusted calibration",
        ),
    ],
)
def test_the_default_is_the_best_geometry_that_the_data_allow(
    recorded, tmp_path, caplog, dropped, change, policy, expected, reason
):
    root = rewrite(recorded, tmp_path / "data", lambda x, n: [change and change(x, n), *map(x.pop, dropped)])
    with caplog.at_level("INFO", "anyview"):
        geometry = plan_for(root, policy=policy).config.geometry
    assert (geometry.kind, geometry.origin, geometry.without_depth) == expected
    assert f"The geometry is {geometry.kind}." in caplog.text
    assert reason in caplog.text
