import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # The tests run in two processes.

import pytest
from hypothesis import settings

from anyview.sim.record import record
from anyview.sim.settings import SimSettings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    os.environ["ANYVIEW_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HF_DATASETS_CACHE"] = str(tmp_path_factory.mktemp("datasets"))


@pytest.fixture
def menagerie(monkeypatch):
    from support import shared_file

    monkeypatch.setenv("MENAGERIE_ROOT", str(shared_file("robots/menagerie")))


@pytest.fixture(scope="session")
def recorded(tmp_path_factory, private_caches):
    """Six short demonstrations from a moving and a wrist camera. Do not change it."""
    root = tmp_path_factory.mktemp("recorded") / "lift"
    record("lift", root, SimSettings(cameras="front,wrist", episodes=6), size=(40, 48), workers=1)
    return root


@pytest.fixture(scope="session")
def trained(tmp_path_factory, recorded):
    """A few steps of `canonical` on `recorded`."""
    from anyview.training.settings import TrainSettings
    from anyview.training.train import train

    run = tmp_path_factory.mktemp("trained") / "run"
    train(recorded, run, TrainSettings(steps=4, batch_size=4), save_every=2)
    return run


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives, for a host's name, the fields that make it tiny."""
    import tiny_hosts

    smolvlm = tiny_hosts.save_smolvlm(tmp_path_factory.mktemp("smolvlm"))
    with pytest.MonkeyPatch.context() as patch:
        tiny_hosts.shrink_pi05(patch)
        yield lambda policy: tiny_hosts.stock_fields(policy, smolvlm)
