import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from support import shared_file

from anyview.cli import COMMANDS, main


def run(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("module", "absent"),
    [("anyview.cli", "torch numpy mujoco lerobot"), ("anyview.evaluation.simulators", "torch lerobot")],
)
def test_light_modules_stay_light(module, absent):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not set(absent.split()) & set(loaded)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert f"Example: anyview {command}" in capsys.readouterr().out


def test_record_show_train_and_eval_in_a_row(tmp_path, capsys):
    data, out = tmp_path / "my data", tmp_path / "run"
    assert run(capsys, "record", "lift", "--episodes", 2, "--image-size", 24, 32, "--out", data)["episodes"] == 2
    assert len(run(capsys, "show", data, "--frames", 2, "--out", tmp_path / "a.png")["frames"]) == 2
    assert run(capsys, "train", data, "--geometry", "rays", "--steps", 2, "--out", out)["held_out_loss"] > 0
    result = run(capsys, "eval", out, "--task", "lift", "--cameras", "wide", "--episodes", 2)
    assert result["episodes"] == 2 and result["interval"][0] <= result["success_rate"] <= result["interval"][1]


def test_the_demo_writes_results_and_a_page_that_needs_no_other_file(tmp_path, capsys):
    document = run(capsys, "demo", "--out", tmp_path, "--demonstrations", 2, "--steps", 2, "--episodes", 1)
    assert document == json.loads((tmp_path / "results.json").read_text())
    cells = {(cell["geometry"], cell["train_cameras"], cell["test_cameras"]) for cell in document["results"]}
    geometries = ("rgb", "canonical")
    assert cells == {(geometry, "fixed", test) for geometry in geometries for test in ("fixed", "front")}
    assert all(x["webcam"] and x["self_calibrate"] == (x["geometry"] == "canonical") for x in document["results"])
    sources = re.findall(r'(?:src|href)="([^;"]*)', (tmp_path / "report.html").read_text())
    assert sources == ["data:image/svg+xml"] * 2 + ["data:image/webp"] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("record stack --out OUT", "Unknown task 'stack'"),
        ("record lift --cameras top --out OUT", "Choose from: fixed, front"),
        ("record lift --episodes 0 --out OUT", "--episodes is 0"),
        ("record lift --image-size 9999 96 --out OUT", "image size"),
        ("train nowhere --out OUT", "not a LeRobot dataset"),
        ("eval nowhere", "no checkpoint"),
        ("show nowhere --out OUT.png", "does not exist"),
        ("demo --steps 0 --out OUT", "--steps is 0"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([*arguments.split(), "--json"]) == 1
    out, err = capsys.readouterr()
    assert out == "" and message in err and err.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["lbr_med7_zed2i_17poses.npz", "lbr_med7_zed2i_5poses.npz"])
def test_show_puts_the_flange_on_a_real_arm(name, tmp_path, capsys):
    source = shared_file(f"rgbd/{name}")
    result = run(capsys, "show", source, "--frames", 5, "--out", tmp_path / "real.png")
    masks = np.load(source)["robot_mask"][result["frames"]]
    for mask, (u, v) in zip(masks, result["cameras"][0]["ee_pixels"], strict=True):
        assert ndimage.distance_transform_edt(~mask)[round(v), round(u)] < 0.02 * mask.shape[1]
    assert Image.open(tmp_path / "real.png").height > 1000


def test_show_draws_what_it_has_and_overwrites_only_when_asked(tmp_path, capsys):
    source, out = tmp_path / "bare.npz", tmp_path / "bare.png"
    np.savez(source, rgb=np.zeros((2, 8, 8, 3), np.uint8), depth_mm=np.full((2, 8, 8), 900, np.uint16))
    assert run(capsys, "show", source, "--out", out)["cameras"] == [{"name": "camera", "ee_pixels": None}]
    assert main(["show", str(source), "--out", str(out)]) == 1
    assert run(capsys, "show", source, "--out", out, "--overwrite")["frames"] == [0, 1]


def test_show_never_unpickles(tmp_path, capsys):
    np.savez(tmp_path / "pickled.npz", rgb=np.array([{"a": 1}], object))
    assert main(["show", str(tmp_path / "pickled.npz"), "--out", str(tmp_path / "a.png")]) == 1
    assert "plain arrays" in capsys.readouterr().err


def test_output_to_a_closed_pipe_ends_quietly(tmp_path, monkeypatch):
    (tmp_path / "K.txt").write_text("500 0 320\n0 510 240\n0 0 1\n")
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert main(["camera", str(tmp_path / "K.txt"), "--json"]) == 0
