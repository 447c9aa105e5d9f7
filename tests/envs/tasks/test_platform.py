import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

RUN, HOP, LEAP = range(3)


def started(**kwargs):
    env = gymnasium.make("tfrl/Platform-v0", **kwargs).unwrapped
    return env, env.reset(seed=0)[0]


def act(env, kind, parameter):
    return env.step((kind, (np.float32([parameter]),) * 3))


def test_the_first_observation():
    expected = [0.01896, 0, 0.22222, 0, 0.90909, 1, 0.95745, 0, 0]
    np.testing.assert_allclose(started()[1], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "parameter", "ticks", "x", "vx", "over"),
    [
        (RUN, 3, 20, 29.5918, 54.0816, False),
        (RUN, 30, 20, 67.4850, 69.3, False),
        (HOP, 720, 144, 114.7175, 0, False),
        (HOP, 10, 138, 4.6063, 0.3068, True),
        (LEAP, 430, 84, 85.5166, 12.8967, True),
    ],
)
def test_first_actions_without_noise(kind, parameter, ticks, x, vx, over):
    env, _ = started(noise=0)
    _, reward, terminated, _, info = act(env, kind, parameter)
    assert (info["ticks"], terminated) == (ticks, over)
    np.testing.assert_allclose([env.x, env.vx, reward * 1035], [x, vx, x], atol=1e-4)


def test_a_winning_plan_without_noise():
    env, _ = started(noise=0)
    plan = [
        (HOP, 720, 114.7175),
        (LEAP, 430, 211.9761),
        (RUN, 3, 241.5679),
        (HOP, 720, 509.2421),
        (HOP, 720, 623.9596),
        (RUN, 3, 653.5514),
        (RUN, 30, 723.5514),
        (HOP, 720, 991.2256),
        (RUN, 30, 1035),
    ]
    for kind, parameter, x in plan:
        _, _, terminated, _, info = act(env, kind, parameter)
        assert (env.x, terminated) == (pytest.approx(x, abs=1e-4), x == 1035)
    assert info["ticks"] == 14


def test_a_random_policy_covers_15_percent():
    (env, _), total = started(), 0.0
    env.action_space.seed(0)
    for _ in range(400):
        env.reset()
        while not env.step(env.action_space.sample())[2]:
            pass
        total += env.x / 1035
    assert total / 400 == pytest.approx(0.152, abs=0.02)


def test_it_passes_gymnasiums_checks_and_draws_the_player_where_it_is():
    env, _ = started(render_mode="rgb_array", noise=0)
    act(env, HOP, 720)
    columns = np.flatnonzero((env.render() == (30, 90, 200)).all(axis=-1).any(axis=0))
    assert (columns[0], len(columns)) == (114, 20)
    check_env(env)
