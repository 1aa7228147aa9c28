import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import rewrite

from anyview import Dataset
from anyview.cli import main
from anyview.episode import keys
from anyview.evaluation.recorded import evaluate_recorded, repeat_error
from anyview.runtime.policy import load_policy

STORED = Path(__file__).parents[1] / "stored" / "v1"


def with_twin(recorded, root, own=True):
    """The dataset with camera `scene` again as `twin`. Without `own`, that is its only name."""

    def change(columns, _):
        for key in (keys.rgb, keys.depth, keys.intrinsics, keys.extrinsics):
            columns[key("twin")] = columns[key("scene")] if own else columns.pop(key("scene"))

    return rewrite(recorded, root, change)


def test_the_error_is_that_of_the_policy_run_frame_by_frame(trained, recorded):
    result, dataset, policy = (
        evaluate_recorded(trained, recorded, batch_size=3),
        Dataset(recorded),
        load_policy(trained),
    )
    errors = []
    for episode in range(len(dataset)):
        columns = dataset.episode(episode).columns()
        policy.reset()
        actions = [policy({key: x[t] for key, x in columns.items()}) for t in range(dataset.length(episode))]
        errors.append(np.abs(actions - columns[keys.ACTION]))
    assert result["action_error"] == pytest.approx(np.concatenate(errors).mean(), rel=1e-4)
    assert_allclose(result["action_error_by_entry"], np.concatenate(errors).mean(0), rtol=1e-3)
    (held_out,) = set(range(len(dataset))) - set(result["trained_on"])
    assert result["held_out_action_error"] == pytest.approx(errors[held_out].mean(), rel=1e-4)
    assert result["action_change"] is None and len(result["entry_names"]) == 7


def test_only_another_view_moves_the_actions(trained, recorded, tmp_path, capsys):
    data = with_twin(recorded, tmp_path / "data")
    same = evaluate_recorded(trained, data, {"scene": "twin"}, episodes=2)
    assert same["action_change"] == 0 and [x["episode"] for x in same["by_episode"]] == [0, 5]
    assert same["trained_on"], "a copy's episodes are still the ones that it learned from"
    command = ["eval", str(trained), "--dataset", str(data), "--episodes", "2", "--rename", "scene=wrist"]
    assert main([*command, "--json"]) == 0
    other = json.loads(capsys.readouterr().out)
    assert other["action_change"] > 0 and other["cameras"] == {"scene": "wrist", "wrist": "wrist"}
    assert abs(other["action_error"] - same["action_error"]) <= other["action_change"] * 1.001
    assert main(command) == 0 and "moves the actions by" in capsys.readouterr().out


def test_an_older_checkpoint_cannot_say_what_it_learned_from(tmp_path, capsys):
    data = shutil.copytree(STORED / "dataset", tmp_path / "data")
    assert main(["eval", str(STORED / "checkpoint"), "--dataset", str(data)]) == 0
    assert "does not say whether it was trained" in capsys.readouterr().out


def test_repeating_the_last_action_lags_a_ramp_by_half_a_chunk():
    assert repeat_error(np.arange(4000.0)[:, None], 4) == pytest.approx([2.5], abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "with --rename scene=OTHER"),
        ("--rename scene", "takes TRAINED=OTHER"),
        ("--rename twin=scene", "Unknown camera of the policy: 'twin'"),
        ("--rename scene=top", "Unknown camera of the dataset: 'top'"),
        ("--rename scene=twin --rename scene=wrist", "twice"),
        ("--cameras wide", "--cameras is for the simulator"),
        ("--task can", "--task is for the simulator"),
    ],
)
def test_bad_options_get_one_message(trained, renamed, options, message, capsys):
    assert main(["eval", str(trained), "--dataset", str(renamed), *options.split()]) == 1
    assert message in capsys.readouterr().err


@pytest.fixture(scope="module")
def renamed(recorded, tmp_path_factory):
    return with_twin(recorded, tmp_path_factory.mktemp("renamed") / "data", own=False)


def test_another_robots_state_is_refused(trained, recorded, tmp_path, capsys):
    data = rewrite(recorded, tmp_path / "data", lambda x, _: x.update({keys.STATE: x[keys.STATE][:, :3]}))
    assert main(["eval", str(trained), "--dataset", str(data)]) == 1
    assert "has 3" in capsys.readouterr().err
