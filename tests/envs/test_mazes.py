import numpy as np
import pytest

import tfrl
from tests.helpers import records
from tfrl.envs.mazes import AntMaze, Maze2D


def test_the_ant_is_paid_once_at_its_goal():
    env = AntMaze("umaze")
    observation, _ = env.reset(seed=0)
    assert env.step(np.zeros(8))[1:3] == (0, False)
    env.put(np.r_[env.goal, observation[2:]])
    assert env.step(np.zeros(8))[1:] == (1, True, False, {"success": True})


@pytest.mark.parametrize("maze", ["open", "umaze", "medium", "large"])
def test_the_ball_stays_within_the_walls_and_is_paid_near_its_goal(maze):
    env = Maze2D(maze)
    env.reset(seed=0)
    for action in np.random.default_rng(0).uniform(-1, 1, (10, 2)).repeat(60, axis=0):
        place = env.step(action)[0][:2]
        assert not env.walls[tuple(np.round(place + 0.2).astype(int))]
    assert not env.walls[env.goal]
    env.put(np.r_[env.goal, 0, 0])
    assert env.step(np.zeros(2))[1:3] == (1, False)


@pytest.mark.parametrize("strength", [1, 0.5])
def test_a_twin_is_used_only_for_data_that_it_replays(train_offline, caplog, strength):
    with tfrl.Collector(Maze2D) as collector:
        actions = iter(np.random.default_rng(0).uniform(-1, 1, (100, 1, 2)))
        rows = collector.collect(lambda _: next(actions), steps=100)[:, 0]
    log = {"observations": rows.observation, "actions": strength * rows.action}
    log |= {"rewards": rows.reward, "timeouts": np.arange(100) == 99}
    run = train_offline(log, env_name="maze2d-umaze-v1", max_timesteps=5, eval_max_steps=5)
    assert ("eval/normalized score" in records(run.directory)[-1]) == (strength == 1)
    assert ("misses the data's steps" in caplog.text) == (strength != 1)
