import http.client
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import msgpack
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from live import running
from numpy.testing import assert_allclose, assert_array_equal
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from anyview import AnyviewError, RemotePolicy, load_policy
from anyview.cli import main
from anyview.episode import keys
from anyview.evaluation.evaluate import evaluate, fixed_views
from anyview.robots.panda import PANDA
from anyview.runtime import policy as runner
from anyview.runtime.deployment import Deployment
from anyview.runtime.live import LivePolicy
from anyview.runtime.settings import LiveSettings
from anyview.runtime.viewer import Viewer
from anyview.serving.server import Server
from anyview.serving.settings import KEY_VARIABLE, ServerSettings
from anyview.serving.wire import pack, unpack
from anyview.sim.env import ArmEnv
from anyview.sim.rig import parse_cameras
from anyview.sim.settings import SimSettings

RGB, DEPTH, LENS, POSE = (key("scene") for key in (keys.rgb, keys.depth, keys.intrinsics, keys.extrinsics))


@contextmanager
def socket_to(url):
    with connect(url, proxy=None, max_size=None) as socket:
        socket.recv()
        yield lambda message: (socket.send(message), socket.recv(30))[1]


@pytest.fixture(scope="module")
def policy(trained):
    return runner.load_policy(trained, "cpu")


@pytest.fixture(scope="module")
def url(policy):
    with running(Deployment(policy, LiveSettings(background=False)), max_megabytes=0.5) as server:
        yield server.url


@pytest.fixture(scope="module")
def observations():
    env = ArmEnv(cameras=parse_cameras("front,wrist", (40, 48)))
    return [env.reset(seed=seed)[0] for seed in range(8)]


def test_arrays_are_laid_out_as_openpi_has_them():
    theirs = {"x": {b"__ndarray__": True, b"data": b"\1\0\2\0", b"dtype": "<u2", b"shape": [1, 2]}}
    assert msgpack.unpackb(pack({"x": np.array([[1, 2]], np.uint16)})) == theirs
    assert_array_equal(unpack(msgpack.packb(theirs))["x"], [[1, 2]])
    assert unpack(msgpack.packb({"x": {b"__npgeneric__": True, b"data": 1.5, b"dtype": "<f4"}})) == {"x": 1.5}


@given(st.integers(0, 200), st.binary(max_size=4), st.integers(0, 4))
def test_a_damaged_message_is_read_or_refused(place, junk, cut):
    data = pack({"a": np.arange(3.0), "b": [{"c": np.eye(2, dtype=np.uint8)}], "d": "text"})
    try:
        assert isinstance(unpack(data[: place % len(data)] + junk + data[place % len(data) + cut :]), dict)
    except AnyviewError as error:
        assert "cannot be read" in str(error)


def test_the_first_message_is_enough_to_build_a_request(url, policy, observations):
    with RemotePolicy(url) as remote:
        fields = remote.metadata["observation"]
        assert {key for key, field in fields.items() if field["required"]} == {*policy.config.observation_keys} - {POSE}
        assert all(list(observations[0][key].shape) == fields[key]["shape"] for key in policy.config.observation_keys)
        assert "metres" in fields[DEPTH]["unit"] and remote.metadata["max_request_bytes"] == 500_000
        actions = remote.plan(observations[0])
        assert list(actions.shape) == remote.metadata["action"]["shape"]
        assert_array_equal(actions, policy.plan(observations[0]))


def test_clients_get_their_own_replies_and_their_own_state(url, policy, observations):
    def client(number):
        with socket_to(url) as ask:
            own = [observations[number]] * 10 + [observations[number - 1]]
            return [unpack(ask(pack(x | {"id": 100 * number + i}))) for i, x in enumerate(own)]

    with ThreadPoolExecutor(8) as pool:
        answered = list(pool.map(client, range(8)))
    for number, replies in enumerate(answered):
        assert [reply["id"] for reply in replies] == [100 * number + i for i in range(11)]
        assert [reply["moved"] for reply in replies] == [False] * 10 + [True]
        assert_allclose([x["actions"] for x in replies[:10]], [policy.plan(observations[number])] * 10, atol=1e-7)


def spoilt(array):
    return np.where(np.arange(array.size).reshape(array.shape) == 5, np.nan, array)


@pytest.mark.parametrize(
    ("key", "fault", "words"),
    [
        (keys.STATE, spoilt, "not finite at [5]"),
        (keys.STATE, lambda x: x.astype(float) * 1e300, "not finite"),
        (keys.STATE, lambda x: x[:3], "must have (10,)"),
        (keys.STATE, lambda x: "up", "numbers"),
        (keys.STATE, lambda x: [[1], [2, 3]], "numbers"),
        (keys.STATE, lambda x: None, "lacks"),
        (DEPTH, lambda x: x * 1000, "millimetres"),
        (DEPTH, lambda x: x[::2, ::2], "Align"),
        (DEPTH, lambda x: np.zeros((400, 400), np.float32), "limit is 500,000"),
        (RGB, lambda x: x.astype(float), "uint8"),
        (RGB, lambda x: x[None], "one picture"),
        (RGB, lambda x: x[:20], "stretched"),
        (RGB, lambda x: {b"__ndarray__": True, b"data": b"x", b"dtype": "|u1", b"shape": [10**9]}, "cannot be read"),
        (RGB, lambda x: {b"__ndarray__": True, b"data": b"x" * 8, b"dtype": "|O", b"shape": [1]}, "must hold numbers"),
        (RGB, lambda x: [[[]] * 100] * 100, "too many lists"),
        (POSE, lambda x: x.T, "Transposed"),
        (LENS, lambda x: x * 0, "missing"),
        ("reset", lambda x: "yes", "true or false"),
        ("history", lambda x: 3, "list"),
    ],
)
def test_a_bad_field_is_named_and_the_connection_goes_on(url, observations, key, fault, words):
    good = observations[0]
    with socket_to(url) as ask:
        error = ask(pack(good | {key: fault(good.get(key))}))
        assert isinstance(error, str) and key in error and words in error
        assert unpack(ask(pack(good)))["moved"] is False


def test_what_is_no_request_at_all_harms_nobody_else(url, observations):
    with socket_to(url) as other, socket_to(url) as ask:
        for junk in ["hello", b"", b"\xc1", msgpack.packb([1]), pack(observations[0])[:-9]]:
            assert "msgpack map" in ask(junk)
        with pytest.raises(ConnectionClosed):
            ask(bytes(2_100_000))
        assert np.isfinite(unpack(other(pack(observations[0])))["actions"]).all()


def test_an_action_that_is_not_finite_never_leaves(url, policy, observations, monkeypatch):
    monkeypatch.setattr(policy.model, "predict_action_chunk", lambda batch: torch.full((1, 8, 7), torch.nan))
    with RemotePolicy(url) as remote, pytest.raises(AnyviewError, match="not finite"):
        remote.plan(observations[0])


def test_the_key_the_health_check_and_the_most_clients(policy, monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    for host in ("0.0.0.0", "", "robot.example"):  # Only the settings are made: nothing listens.
        with pytest.raises(AnyviewError, match="API key"):
            ServerSettings(host=host)
    with running(Deployment(policy, LiveSettings(background=False)), api_key="sesame", max_clients=1) as server:
        for key in (None, "wrong"):
            with pytest.raises(AnyviewError, match="401"):
                RemotePolicy(server.url, key)
        with RemotePolicy(server.url, "sesame"), pytest.raises(AnyviewError, match="503"):
            RemotePolicy(server.url, "sesame")
        health = http.client.HTTPConnection(server.url.removeprefix("ws://"))
        health.request("GET", "/healthz")
        assert health.getresponse().read() == b"OK\n"
        with pytest.raises(AnyviewError, match="another --port"):
            Server(Deployment(policy), ServerSettings(port=health.port)).run()


def test_a_web_page_cannot_use_a_server_that_has_no_key(url):
    with pytest.raises(InvalidStatus, match="403"):
        connect(url, origin="https://example.com", proxy=None)


def test_a_request_under_way_is_answered_before_the_server_stops(policy, observations, monkeypatch):
    with running(Deployment(policy, LiveSettings(background=False))) as server, socket_to(server.url) as ask:
        plan = policy.plan
        monkeypatch.setattr(
            type(policy), "plan", lambda _, x, **__: (server.stop(), threading.Event().wait(0.1), plan(x))[-1]
        )
        assert "actions" in unpack(ask(pack(observations[0])))
        with pytest.raises(ConnectionClosed, match="1001"):
            ask(pack(observations[0]))


def test_the_command_ends_cleanly_on_sigterm(trained, observations, monkeypatch, capsys):
    def client(server):
        assert server.listening.wait(30)
        try:
            with RemotePolicy(server.url) as remote:
                remote.plan(observations[0])
        finally:
            signal.raise_signal(signal.SIGTERM)

    run = Server.run
    monkeypatch.setattr(
        Server, "run", lambda self: (threading.Thread(target=client, args=[self]).start(), run(self))[1]
    )
    assert main(["serve", str(trained), "--port", "0"]) == 0
    assert capsys.readouterr().out.startswith("Answered 1 requests")


def test_without_a_pose_it_holds_still_and_says_why(policy, observations, tmp_path):
    deployment = Deployment(policy, LiveSettings())
    blind = {key: x for key, x in observations[0].items() if key != POSE}
    gripping = blind | {keys.STATE: np.append(blind[keys.STATE][:-1], 0.042)}
    with Viewer(tmp_path / "live.rrd", PANDA) as viewer, running(deployment, viewer) as server:
        for observation, gripper in [(blind, -1), (gripping, 1), (blind | {"last_action": np.ones(7)}, 1)]:
            with RemotePolicy(server.url) as remote:
                assert_array_equal(remote.plan(observation), [[0] * 6 + [gripper]] * 4)
                assert (remote.status["mode"], remote.status["trusted"]) == ("holding", False)
                assert "--calibration-move" in remote.status["cameras"]["scene"]["reason"]
    assert (tmp_path / "live.rrd").stat().st_size > 10**5


def test_calibration_from_files_gives_the_actions_of_calibration_in_the_request(policy, observations, tmp_path):
    seen, wrist = observations[0], keys.extrinsics("wrist")
    for name, matrix in [("lens", seen[LENS]), ("pose", seen[POSE])]:
        np.save(tmp_path / name, matrix)
    files = tuple(f"scene={tmp_path / name}.npy" for name in ("lens", "pose"))
    with pytest.raises(AnyviewError, match="ambiguous"):
        Deployment(policy, LiveSettings(calibration=files))
    live = LivePolicy(
        Deployment(policy, LiveSettings(calibration=files, axes="optical", direction="robot-from-camera"))
    )
    assert wrist in live.deployment.fields and POSE not in live.deployment.fields
    assert_allclose(live.plan({k: x for k, x in seen.items() if k not in (LENS, POSE)}), policy.plan(seen), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"calibration_move": True, "self_calibrate": False}, "--no-self-calibrate"),
        ({"max_delay": 0}, "--max-delay"),
        ({"restore_view": True}, "--trained-camera"),
        ({"restore_view": True, "dataset": None}, "many places"),
        ({"selfcalibrate": True}, "Unknown option"),
    ],
)
def test_what_cannot_work_is_refused_on_loading(trained, recorded, options, words):
    with pytest.raises(AnyviewError, match=words):
        load_policy(trained, **(options | {"dataset": recorded} if "dataset" in options else options))


def test_eval_shows_the_policy_the_restored_view(trained, policy, capsys):
    assert main(["eval", str(trained), "--cameras", "front", "--episodes", "1", "--restore-view", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["restore_view"]
    fixed, front = (SimSettings(cameras=x, episodes=1) for x in ("fixed", "front"))
    views = fixed_views(policy.config, "lift", front)
    true, moved, restored = (
        evaluate(policy, "lift", settings, restored=given, films=1).films[0][0].astype(int)
        for settings, given in [(fixed, None), (front, None), (front, views)]
    )
    assert list(views) == ["scene"] and np.abs(restored - true).mean() < np.abs(moved - true).mean()
