import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny_suite
from study import DOCS, page

from anyview.cli import main
from anyview.policies.hosts import HOSTS, build_config
from anyview.sim.settings import SimSettings
from anyview.studies import cells as running
from anyview.studies import study as studying
from anyview.studies.catalogue import STUDIES
from anyview.studies.cells import Outcome
from anyview.studies.data import Recording
from anyview.studies.pointmaps import POINTMAP_STUDIES
from anyview.studies.rays import RAY_STUDIES
from anyview.studies.settings import StudySettings
from anyview.training.plan import _geometry

PAPERS = [*POINTMAP_STUDIES, *RAY_STUDIES]


def cells_of(study, **settings):
    return study.cells(StudySettings(**settings).over(study.defaults))


def scored(cells, rate, episodes=100):
    """The outcome if each cell succeeded at `rate(cell)`."""
    outcome, run = Outcome(), {"aux_loss": False, "loss": 1, "held_out_loss": 1, "cpu_seconds": 1, "device": "cpu"}
    for cell in cells:
        outcome.training.append({**cell.labels, **run, "seed": cell.train.seed, "steps": 1})
        result = {"train_seed": cell.train.seed, "task": cell.data.tasks[0], "episodes": episodes, "cpu_seconds": 1}
        outcome.results.append({**cell.labels, **result, "success_rate": rate(cell)})
    return outcome


TWO_STEPS = "anyview.sim.base.SimEnv.finished", property(lambda env: env.steps > 2)


@pytest.fixture
def robocasa(tmp_path):
    (tmp_path / "task.hdf5").touch()
    return str(tmp_path)


def full_cells(study, robocasa, **settings):
    return cells_of(study, size="full", dataset=robocasa if study in POINTMAP_STUDIES else None, seeds=1, **settings)


@pytest.mark.parametrize("study", PAPERS, ids=lambda study: study.name)
def test_the_papers_own_figures_bear_out_its_claims_and_their_opposites_do_not(study, robocasa):
    cells = [cell for cell in full_cells(study, robocasa) if cell.arm in study.published]
    for rate, verdict in [(lambda x: x / 100, "held"), (lambda x: 1 - x / 100, "did not hold")]:
        outcome = scored(cells, lambda cell, rate=rate: rate(study.published[cell.arm]), 10**8)
        assert {finding.verdict for finding in study.findings(outcome)} <= {verdict, "not run"}
    assert "not run" not in {x.verdict for x in study.findings(scored(full_cells(study, robocasa), lambda _: 0.5))}


@pytest.mark.parametrize("study", [*PAPERS, STUDIES["one-tripod"], STUDIES["side-views"]], ids=lambda study: study.name)
def test_arms_that_are_compared_have_the_same_demonstrations_steps_and_tests(study):
    cells = cells_of(study)
    for cell in cells:
        peers = [x for x in cells if (x.labels["condition"], x.data.task) == (cell.labels["condition"], cell.data.task)]
        assert (
            len({(x.data.settings, x.train.steps, x.train.batch_size, x.train.aux_loss, *x.tests) for x in peers}) == 1
        )
        assert cell.tests[0].episodes >= 100


def test_every_published_scale_cell_is_a_configuration_that_its_host_accepts(robocasa):
    for cell in (cell for study in PAPERS for cell in full_cells(study, robocasa)):
        host = HOSTS[cell.train.policy]
        fields = {name: value for name, value in host.sizes["full"].items() if name != "steps"}
        config = build_config(
            host, fields | {"geometry": _geometry(None, cell.train, None), "device": "cpu"}, cell.options
        )
        assert all(getattr(config, name) == value for name, value in cell.options.items())


def run_tiny(cells, tiny, out):
    """In this process, with each host's published settings on a tiny model, and two steps of each test."""
    results = []
    for number, cell in enumerate(cells):
        options = {**tiny(cell.train.policy), **cell.options, "image_size": 32}
        options |= {"backbone_repo": None} if cell.train.policy == "act" else {}
        options |= {"dtype": "float32"} if cell.train.policy == "pi05" else {}
        cell = replace(cell, data=replace(cell.data, side=32), options=options)
        cell = replace(cell, train=replace(cell.train, batch_size=2, start_from=None))
        data = cell.data.prepare(out, 1)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(*TWO_STEPS)
            (outcome,) = running._run(data, out / str(number), [cell], 0)
        assert np.isfinite(outcome.training[0]["loss"])
        results += outcome.results
    return results


def test_the_published_scale_runs_in_each_host_at_a_tiny_size(tiny, robocasa, tmp_path):
    small = {"demonstrations": 1, "steps": 1, "episodes": 1}
    cells = [x for x in full_cells(STUDIES["ray-hosts"], robocasa, **small) if x.arm[0].endswith("can")][1::2]
    cells.append(full_cells(STUDIES["unseen-camera"], robocasa, **small)[-1])
    results = run_tiny(cells, tiny, tmp_path)
    assert [(x["policy"], x["geometry"], x["episodes"]) for x in results] == [
        *((host, "rays", 1) for host in ("act", "diffusion", "smolvla")),
        ("pi05", "pointmap", 1),
    ]


def test_robocasas_study_replays_trains_on_and_tests_each_file_through_the_robosuite_adapter(
    tiny, tmp_path, monkeypatch
):
    tiny_suite.stand_in(monkeypatch)
    (tmp_path / "files").mkdir()
    files = [tiny_suite.write(tmp_path / f"files/{name}.hdf5", pictures=False) for name in ("pan", "tap")]
    cells = full_cells(STUDIES["robocasa"], str(tmp_path / "files"), demonstrations=1, steps=1, episodes=1)
    results = run_tiny(cells[1::2], tiny, tmp_path)
    expected = [(host, "pointmap", f"robosuite:{file}") for host in ("pi05", "smolvla") for file in files]
    assert [(x["policy"], x["geometry"], x["task"]) for x in results] == expected


def test_the_published_scale_says_what_it_needs_before_it_starts(tmp_path, capsys, caplog):
    assert main(["study", "robocasa", "--size", "full", "--out", str(tmp_path / "out")]) == 1
    assert "needs a GPU" in caplog.text
    assert "needs --dataset" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_each_arm_of_the_small_size_trains_and_acts(tmp_path, monkeypatch):
    (data,) = Recording("lift", SimSettings(episodes=1), side=32).prepare(tmp_path, 1)
    monkeypatch.setattr(*TWO_STEPS)
    cells = [cell for study in PAPERS for cell in cells_of(study, seeds=1, steps=1, episodes=1)]
    kinds = {(x.train.policy, x.train.geometry, x.train.encoder, x.train.ray_depth, x.train.aux_loss): x for x in cells}
    for number, cell in enumerate(kinds.values()):
        cell = replace(cell, train=replace(cell.train, batch_size=2), tests=[SimSettings(episodes=1)])
        (outcome,) = running._run([data], tmp_path / str(number), [cell], 0)
        assert (
            outcome.training[0]["encoder"] == cell.train.encoder.replace("auto", "early")
            or cell.train.geometry == "rgb"
        )
        assert outcome.results[0]["episodes"] == 1


def run_scored(name, rate, out, monkeypatch):
    monkeypatch.setattr(studying, "run_cells", lambda cells, *_: scored(cells, rate))
    return studying.run_study(STUDIES[name], out, StudySettings(), resume=True)


def test_further_seeds_go_to_close_verdicts_and_the_report_has_the_papers_figures(tmp_path, monkeypatch):
    rates = {"RGB": 0.1, "rays": 0.5, "rays with depth": 0.52, "pointmap": 0.9}
    document = run_scored("3d-input", lambda cell: rates[cell.arm[1]], tmp_path, monkeypatch)
    assert [arm["seeds"] for arm in document["arms"]] == [1, 3, 3, 1]
    assert [x["verdict"] for x in document["findings"]] == ["held", "too close to call", "held"]
    assert "31.6%" in (tmp_path / "report.html").read_text(encoding="utf-8")

    document = run_scored("robocasa", lambda _: 0.5, tmp_path, monkeypatch)
    assert {x["verdict"] for x in document["findings"]} == {"not run"}
    assert json.loads((tmp_path / "studies/3d-input.json").read_text())["arms"][0]["success_rate"] == 0.1


@pytest.mark.parametrize(("gap", "seeds"), [(0.16, 3), (-0.16, 3), (0.3, 1), (-0.3, 1)])
def test_a_verdict_that_one_seed_gives_narrowly_gets_further_seeds(tmp_path, monkeypatch, gap, seeds):
    rates = {"RGB": 0.4 - gap, "rays": 0.4, "rays with depth": 0.95, "pointmap": 0.1}
    assert run_scored("3d-input", lambda cell: rates[cell.arm[1]], tmp_path, monkeypatch)["arms"][0]["seeds"] == seeds


@pytest.mark.parametrize(("ours", "verdicts"), [(0.95, ["held"] * 3), (0.7, ["did not hold"] * 3)])
def test_one_tripod_judges_ours_against_the_best_rival_on_average(tmp_path, monkeypatch, ours, verdicts):
    def rate(cell):
        if cell.arm[1] == "ours":
            return 0.98 if cell.tests[0].cameras == "fixed" else ours
        return {"rays": 0.9 if cell.data.task == "lift" else 0.0, "pointmap": 0.6}.get(cell.arm[1], 0.1)

    document = run_scored("one-tripod", rate, tmp_path, monkeypatch)
    assert [x["verdict"] for x in document["findings"][:3]] == verdicts
    episodes = {arm["arm"]: arm["episodes"] for arm in document["arms"] if arm["condition"] == "wrong poses"}
    assert episodes == {"ours": 900, "pointmap": 900, "rays": 300, "3D RoPE with ΔM": 300}


def test_only_ours_is_self_calibrated_and_no_rival_gets_better_poses():
    for cell in cells_of(STUDIES["one-tripod"]):
        wrong = not cell.arm[0].startswith("exact")
        assert cell.data.self_calibrated == (wrong and cell.arm[1] == "ours")
        for world in (cell.data.settings, *cell.tests):
            assert (world.miscalibration, world.depth_noise) == ("episode:5,3" if wrong else None, True)


def test_the_page_of_studies_is_what_the_result_files_give():
    text, plots = page()
    assert (DOCS / "studies.md").read_text(encoding="utf-8") == text
    assert {path.stem for path in Path(DOCS / "studies").iterdir()} == set(plots)
