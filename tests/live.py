"""What the tests of live policies share."""

import threading
from contextlib import contextmanager
from functools import cache

from anyview.evaluation.supervised import scripted_envelope
from anyview.serving.server import Server
from anyview.serving.settings import ServerSettings
from anyview.sim.env import ArmEnv
from anyview.sim.rig import parse_cameras


@contextmanager
def running(deployment, viewer=None, **settings):
    server = Server(deployment, ServerSettings(port=0, **settings), viewer)
    thread = threading.Thread(target=server.run)
    thread.start()
    assert server.listening.wait(30)
    try:
        yield server
    finally:
        server.stop()
        thread.join()


@cache
def envelope(space):
    return scripted_envelope(ArmEnv(actions=space, cameras=parse_cameras("fixed", (8, 8))))
