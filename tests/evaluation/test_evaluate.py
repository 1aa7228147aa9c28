import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from anyview import AnyviewError, load_policy
from anyview.evaluation.evaluate import evaluate
from anyview.evaluation.intervals import wilson_interval
from anyview.sim.settings import SimSettings


@given(st.integers(0, 200), st.integers(0, 200))
def test_the_interval_is_scipys_wilson_interval(successes, failures):
    episodes = max(1, successes + failures)
    expected = binomtest(successes, episodes).proportion_ci(method="wilson")
    assert wilson_interval(successes, episodes) == pytest.approx(tuple(expected))


def test_the_episodes_do_not_depend_on_the_workers(trained):
    policy, settings = load_policy(trained), SimSettings(cameras="side", episodes=5, depth_noise=True)
    one, two = (evaluate(policy, "lift", settings, batch_size=3, workers=n, films=5) for n in (1, 2))
    assert one.result["rollouts"] == two.result["rollouts"] and len(one.result["rollouts"]) == 5
    assert all((one.films[episode] == two.films[episode]).all() for episode in range(5))
    assert all(75 <= abs(rollout["azimuth"]) <= 120 for rollout in one.result["rollouts"])


def test_cameras_that_do_not_fit_the_policy_are_refused(trained):
    with pytest.raises(AnyviewError, match="has 2: scene, wrist"):
        evaluate(load_policy(trained), "lift", SimSettings(cameras="front,side,wrist"))
