import re
import shlex
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from anyview import Dataset
from anyview.cli import main
from anyview.episode import keys
from anyview.geometry.poses import pose_error
from anyview.serving.server import Server

PAGE = Path(__file__).parents[2] / "docs" / "robot.md"


def test_every_block_of_the_how_to_runs(tmp_path, monkeypatch, capsys):
    """As it is written, but for two training steps and a free port."""
    monkeypatch.chdir(tmp_path)
    servers, started, run = [], threading.Event(), Server.run
    monkeypatch.setattr(Server, "run", lambda self: (servers.append(self), started.set(), run(self))[-1])
    names, statuses = {}, []

    def serve(arguments):
        started.clear()
        thread = threading.Thread(target=lambda: (main(arguments), started.set()))
        thread.start()
        count = len(servers) if started.wait(120) else 0
        assert thread.is_alive() and servers[count - 1].listening.wait(30)
        stack.callback(thread.join)
        stack.callback(servers[-1].stop)

    with ExitStack() as stack:
        for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
            if language == "python":
                exec(block.replace("ws://127.0.0.1:8000", servers[-1].url) if servers else block, names)
                statuses += [names["policy"].status] if "arm.run" in block else []
                continue
            for line in block.replace("--steps 3000", "--steps 2").replace("--port 8000", "--port 0").splitlines():
                command, _, file = line.partition(" > ")
                capsys.readouterr()
                if (arguments := shlex.split(command)[1:])[0] == "serve":
                    serve(arguments)
                else:
                    assert main(arguments) == 0, line
                if file:
                    Path(file).write_text(capsys.readouterr().out)

    env = names["follower"].env
    for status in statuses:
        assert (status["mode"], status["trusted"]) == ("running", True)
        found = np.array(status["cameras"]["scene"]["base_from_camera"])
        assert np.less(pose_error(found, env.true_pose(0), env.task.centre), (0.012, 1.5)).all()
    assert len(statuses) == 3
    assert names["arm"].observe()[keys.EE_POSE] == pytest.approx(env.arm.base_from_ee, abs=1e-5)
    assert Dataset("data/mine").notes.action_spec.gripper == (7,)
    drawn = Path("mine.rrd").read_bytes()
    assert drawn.startswith(b"RRF") and len(drawn) > 10**6
