"""No real file of these tasks is at hand, so each simulator is measured on its own recordings."""

import h5py
import numpy as np
import pytest

import tfrl
from tfrl.datasets.readers.d4rl import CATALOGUE
from tfrl.datasets.replay_error import check_simulator, replay_error
from tfrl.envs.adroit import Hammer, Pen, Relocate
from tfrl.envs.kitchen import Kitchen
from tfrl.errors import UsageError


def kitchen():
    return Kitchen(**CATALOGUE["kitchen-mixed-v0"].task.env_kwargs)


def record(env, path, strength=1.0):
    """With another strength, the logged actions are not those that were taken."""
    generator, rows, data = np.random.default_rng(0), [], env.unwrapped.data
    for episode in range(3):
        observation, held = env.reset(seed=episode + 1)[0], generator.uniform(-1, 1, 30)
        for step in range(15):
            action = held[: env.action_space.shape[0]]
            state = data.qpos.copy(), data.qvel.copy()
            following, reward, *_ = env.step(strength * action)
            rows.append((observation, action, reward, False, step == 14, *state))
            observation = following
    names = [
        "observations",
        "actions",
        "rewards",
        "terminals",
        "timeouts",
        "infos/qpos",
        "infos/qvel",
    ]
    with h5py.File(path, "w") as file:
        for name, column in zip(names, zip(*rows, strict=True), strict=True):
            file[name] = np.array(column)
    return tfrl.load_dataset(path)


@pytest.mark.parametrize(
    "make, sizes", [(Pen, (45, 24)), (Hammer, (46, 26)), (Relocate, (39, 30)), (kitchen, (60, 9))]
)
def test_a_simulator_replays_its_own_steps_and_not_those_of_another(make, sizes, tmp_path):
    env, path = make(), tmp_path / "steps.hdf5"
    assert (*env.observation_space.shape, *env.action_space.shape) == sizes
    assert replay_error(env, record(env, path), path) < (0.1 if make is kitchen else 0.03)
    with pytest.raises(UsageError, match="misses the data's steps"):
        check_simulator(env, record(env, path, strength=-1.0), path)


@pytest.mark.parametrize(
    "make, parts", [(Hammer, (slice(33, 36), slice(36, 39))), (Relocate, (slice(30, 33),))]
)
def test_reaching_costs_where_gymnasium_robotics_pays_for_it(make, parts):
    ours, theirs = make(), make().hand
    for env in ours, theirs:
        env.reset(seed=0)
    action = np.zeros(ours.action_space.shape)
    observation, reward, *_ = ours.step(action)
    reach = np.linalg.norm(np.subtract.reduce([observation[part] for part in parts]))
    assert reward == pytest.approx(theirs.step(action)[1] - 0.2 * reach)


def test_a_dropped_pen_ends_the_episode():
    env = Pen()
    observation, action = env.reset(seed=0)[0], np.zeros(24)
    assert not env.step(action)[2]
    fallen = env.hand.data.qpos.copy()
    fallen[-6:-3] = [0.3, 0.3, 0.3]
    env.put(observation, fallen, 0 * env.hand.data.qvel)
    assert any(env.step(action)[2] for _ in range(50))


def test_each_goal_of_the_kitchen_pays_once_and_the_last_ends_the_episode():
    env = kitchen()
    positions, wanted = np.split(env.reset(seed=0)[0], 2)
    positions[22] = wanted[22]  # the microwave's door
    env.put(positions)
    assert [env.step(np.zeros(9))[1:3] for _ in range(2)] == [(1, False), (0, False)]
    env.put(np.r_[positions[:9], wanted[9:]])
    assert env.step(np.zeros(9))[1:3] == (3, True)


@pytest.mark.parametrize("make, name", [(Pen, "pen-human-v1"), (kitchen, "kitchen-mixed-v0")])
def test_training_measures_the_simulator_and_scores_in_it(make, name, tmp_path, capsys):
    record(make(), tmp_path / "steps.hdf5")
    small = {"max_timesteps": 1, "eval_max_steps": 3, "eval_episodes": 1, "save_dir": tmp_path}
    run = tfrl.train_offline(tmp_path / "steps.hdf5", env_name=name, agent="bc", **small)
    assert run.summary["last_score"] is not None
    assert "The simulator misses the data's steps by" in "".join(capsys.readouterr())
