import collections
import itertools

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

from tfrl.envs.tasks.cmotp import CMOTP

JOINT = [{"agent_1": a, "agent_2": b} for a, b in itertools.product(range(5), repeat=2)]


def step_from(env, players, goods, action):
    env._players, env._goods = list(players), goods
    return env.step(action)


@pytest.mark.long
@pytest.mark.parametrize(
    ("layout", "steps", "reward"),
    [
        ("small", 12, 10),
        ("medium", 26, 10),
        ("image", 34, 1),
    ],
)
def test_the_shortest_episode(monkeypatch, layout, steps, reward):
    env = CMOTP(layout)
    env.reset()
    monkeypatch.setattr(env, "_observe", dict)
    start = (tuple(env._players), env._goods)
    waiting, distance = collections.deque([start]), {start: 0}
    while True:
        state = waiting.popleft()
        for action in JOINT:
            _, rewards, terminations, _, _ = step_from(env, *state, action)
            if terminations["agent_1"]:
                assert (distance[state] + 1, rewards["agent_2"]) == (steps, reward)
                return
            following = (tuple(env._players), env._goods)
            if following not in distance and (env._goods[0] <= start[1][0]):
                distance[following] = distance[state] + 1
                waiting.append(following)


def test_players_block_each_other_and_lifting_pays_once():
    env = CMOTP("small")
    env.reset()
    goods, right_left = (2, 3), {"agent_1": 2, "agent_2": 4}
    for players in ([(3, 0), (3, 2)], [(3, 0), (3, 1)]):  # one cell for both; a swap
        step_from(env, players, goods, right_left)
        assert env._players == players
    step_from(env, [(3, 0), (3, 1)], goods, {"agent_1": 2, "agent_2": 2})
    assert env._players == [(3, 1), (3, 2)]
    observations, rewards, *_ = step_from(env, [(2, 1), (2, 5)], goods, right_left)
    assert (observations["agent_1"].tolist(), rewards["agent_1"]) == ([2, 2, 2, 2, 4, 3], 1)
    observations, rewards, *_ = env.step(right_left)
    assert (observations["agent_1"].tolist(), rewards["agent_1"]) == ([2, 2, 2, 2, 4, 3], 0)


def test_the_lure_pays_each_player_separately_and_less_on_average():
    env, up = CMOTP("image_stochastic"), {"agent_1": 0, "agent_2": 0}
    image = env.reset(seed=0)[0]["agent_1"]
    assert [image[cell] for cell in [(0, 0), (11, 8), (15, 15), (15, 1), (1, 1)]] == [
        100,
        150,
        200,
        240,
        0,
    ]
    assert step_from(env, [(1, 9), (1, 11)], (1, 10), up)[1]["agent_1"] == 0.8
    paid = np.array(
        [[*step_from(env, [(1, 5), (1, 7)], (1, 6), up)[1].values()] for _ in range(500)]
    )
    assert set(paid.flat) == {0.4, 1.0}
    assert paid.mean() == pytest.approx(0.76, abs=0.03)
    assert (paid[:, 0] != paid[:, 1]).mean() == pytest.approx(0.48, abs=0.07)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layout", ["small", "image"])
def test_it_passes_pettingzoos_test_and_renders(layout):
    env = CMOTP(layout, render_mode="rgb_array")
    parallel_api_test(env)
    env.reset()
    row, column = env._players[0]
    assert env.render()[24 * row, 24 * column].tolist() == [30, 90, 200]
