import json
from dataclasses import replace

import numpy as np
import pytest
from support import kill_when

from anyview.cli import main
from anyview.sim.settings import SimSettings
from anyview.studies.catalogue import STUDIES
from anyview.studies.cells import Cell, Outcome, run_cells
from anyview.studies.data import Recording
from anyview.studies.findings import Margin, success_margin
from anyview.studies.miscalibration import MISCALIBRATION
from anyview.studies.settings import StudySettings
from anyview.training.settings import TrainSettings


def verdicts(rates):
    """`rates` gives each (condition, arm) its success for three seeds. Other arms score nothing."""
    results = [
        {**cell.labels, "train_seed": cell.train.seed, "episodes": 200}
        | {"success_rate": rates.get(tuple(cell.labels.values()), [0] * 3)[cell.train.seed]}
        for cell in MISCALIBRATION.cells(MISCALIBRATION.defaults)
    ]
    return [finding.verdict for finding in MISCALIBRATION.findings(Outcome(results=results))][:3]


def test_the_verdicts_follow_the_numbers():
    base = {("true calibration", "3D RoPE"): [0.95, 0.97, 0.96], ("wrong per lab", "3D RoPE"): [0.2, 0.22, 0.21]}
    delta = "wrong per lab", "ΔM"
    assert verdicts(base | {delta: [0.9, 0.88, 0.91]}) == ["held"] * 3
    assert verdicts(base | {delta: [0.3, 0.31, 0.29]})[:2] == ["did not hold", "held"]
    assert verdicts(base | {delta: [0.9, 0.3, 0.8]})[0] == "too close to call"
    assert verdicts(base | {("wrong per episode", "ΔM"): [0.5, 0.52, 0.51]})[2] == "did not hold"


def test_seeds_that_agree_by_chance_do_not_make_a_margin_certain():
    results = [
        {"condition": "c", "arm": arm, "train_seed": seed, "episodes": 10, "success_rate": rate}
        for arm, rate in [("a", 0.6), ("b", 0.5)]
        for seed in range(3)
    ]
    margin = success_margin(Outcome(results=results), (1, "c", "a"), (-1, "c", "b"))
    assert (margin.value, margin.high - margin.value) == pytest.approx((0.1, 0.25), abs=0.005)
    assert Margin(0.0, -0.2, 0.01).within(0.1) == "too close to call"


def test_every_arm_of_a_condition_has_the_same_data_and_steps_and_is_tested_in_its_labs():
    cells = MISCALIBRATION.cells(StudySettings(steps=7).over(MISCALIBRATION.defaults))
    for cell in cells:
        peers = [
            x for x in cells if (x.labels["condition"], x.train.seed) == (cell.labels["condition"], cell.train.seed)
        ]
        assert {(x.data.settings, x.train.steps) for x in peers} == {(cell.data.settings, 7)}
        assert replace(cell.tests[0], episodes=300) == cell.data.settings


def test_cells_share_a_run_and_a_changed_cell_is_not_reused(tmp_path):
    data, train = Recording("lift", SimSettings(episodes=2)), TrainSettings(steps=1, batch_size=2)
    first = Cell({"arm": "a"}, data, train, [SimSettings(episodes=1)])
    twin = replace(first, labels={"arm": "b"}, tests=[SimSettings(episodes=2)])
    before = run_cells([first, twin], tmp_path, workers=1)
    assert [(x["arm"], x["episodes"]) for x in before.results] == [("a", 1), ("b", 2)]
    assert len(list(tmp_path.glob("runs/*"))) == 1

    changed = [replace(first, train=replace(train, seed=1)), replace(first, options={"hidden": 8})]
    after = run_cells([*changed, first], tmp_path, workers=1)
    assert after.results[2] == before.results[0]
    assert len({x["loss"] for x in after.training}) == len(list(tmp_path.glob("runs/*"))) == 3


def test_a_killed_study_resumes_without_redoing_finished_cells(recorded, tmp_path, capsys):
    arguments = ["study", "groot-loss", "--out", tmp_path, "--dataset", recorded, "--steps", 1, "--seeds", 1]
    kill_when([*arguments, "--workers", 1], lambda: any(tmp_path.glob("runs/*/training.json")))
    finished = next(tmp_path.glob("runs/*/training.json"))
    stamp = finished.stat().st_mtime_ns
    assert main(list(map(str, arguments))) == 1
    assert "--resume" in capsys.readouterr().err
    assert main([*map(str, arguments), "--resume", "--json", "--workers", "1"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert finished.stat().st_mtime_ns == stamp
    assert [arm["arm"] for arm in document["arms"]] == ["2D", "3D", "3D with ΔM"]
    assert np.isfinite([arm["held_out_loss"] for arm in document["arms"]]).all()
    assert {finding["verdict"] for finding in document["findings"]} == {"too close to call"}
    assert "3D with ΔM" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_miscalibration_study_runs_whole(tmp_path, capsys):
    small = ["--demonstrations", "2", "--steps", "1", "--episodes", "1", "--seeds", "1"]
    assert main(["study", "miscalibration", "--out", str(tmp_path), *small]) == 0
    assert "ΔM recovers most" in capsys.readouterr().out
    results = json.loads((tmp_path / "results.json").read_text())["results"]
    assert {x["miscalibration"] for x in results} == {None, "lab:10,5", "episode:10,5", "missing"}
    assert {x["geometry"] for x in results} == {"rgb", "rope", "rope-delta"}


def test_studies_are_listed_and_an_unknown_one_is_refused(tmp_path, capsys):
    assert main(["study", "--list", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["studies"] == [*STUDIES]
    assert main(["study", "miscalibrated", "--out", str(tmp_path)]) == 1
    assert "Choose from: one-tripod" in capsys.readouterr().err
