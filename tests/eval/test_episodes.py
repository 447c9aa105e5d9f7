import gymnasium
import numpy as np
import pytest

from tfrl import NumericalError
from tfrl.envs.factory import EnvConfig, open_envs, pipeline_for
from tfrl.eval.episodes import EvalConfig, run_episodes, summarize


def idle(stepper):
    return np.zeros((stepper.num_envs, 1), np.float32), {}


def play(name, kwargs_of_each, seed=0, **settings):
    each = iter(kwargs_of_each)
    envs = open_envs(lambda: gymnasium.make(name, **next(each)), EnvConfig(), len(kwargs_of_each))
    return run_episodes(idle, envs, pipeline_for(envs, EnvConfig()), EvalConfig(**settings), seed)


def test_short_episodes_are_not_favoured():
    assert summarize(play("Counter-v0", [{"length": 2}, {"length": 20}])) == {
        "average returns": 11,
        "average episode length": 11,
        "info/is_success": 1,
    }


def test_the_episodes_depend_on_the_seed_and_not_on_how_many_run_at_once():
    alone = play("Follow-v0", [{}], eval_episodes=7)
    assert len({episode.total_reward for episode in alone}) == 7
    assert play("Follow-v0", [{}] * 3, eval_episodes=7) == alone
    assert play("Follow-v0", [{}], seed=1, eval_episodes=7) != alone


@pytest.mark.parametrize(("cap", "length"), [(None, 10_000), (30, 30)])
def test_an_endless_episode_is_cut_with_a_warning(caplog, cap, length):
    [episode] = play("Counter-v0", [{"length": -1}], eval_episodes=1, eval_max_steps=cap)
    assert episode.length == length
    assert f"not ended after {length:,} steps" in caplog.text


def test_a_time_limit_is_no_cause_for_a_warning(caplog):
    assert play("Pendulum-v1", [{}], eval_episodes=1)[0].length == 200
    assert not caplog.text


def test_a_nan_names_the_evaluation_environment():
    with pytest.raises(NumericalError, match="evaluation environment"):
        play("Follow-v0", [{"fault": "reward", "fault_step": 1}])
