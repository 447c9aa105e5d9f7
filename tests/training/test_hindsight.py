"""Rows with goals that were achieved later."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from benchmarks.tasks import BitFlipping
from tests.helpers import weights
from tfrl.envs.goals import Goals


class Walk(gymnasium.Env):
    """Walks one step at a time from a random thousand. Its goal is 6 steps away, or out of reach.

    The step to place 2 costs 5 more, whatever the goal. Its methods take one pair at a time.
    """

    def __init__(self, discrete=False, image=False):
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))
        place = spaces.Box(-1, 1e7, (1,))
        parts = {"achieved_goal": place, "desired_goal": place}
        parts |= {"picture": spaces.Box(0, 255, (8, 8), np.uint8)} if image else {}
        self.observation_space = spaces.Dict(parts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 1000.0 * self.np_random.integers(1, 9_000)
        self.goal = self.place + self.np_random.choice([6, 500])
        return self.seen(), {}

    def step(self, action):
        self.place += 1
        goals = [self.place], [self.goal], {}
        reward = self.compute_reward(*goals) - 5 * (self.place % 1000 == 2)
        late = self.place % 1000 == 8
        return self.seen(), reward, self.compute_terminated(*goals), late, {}

    def seen(self):
        seen = {"achieved_goal": [self.place], "desired_goal": [self.goal]}
        seen["picture"] = np.full((8, 8), self.place % 1000, np.uint8)
        return {key: seen[key] for key in self.observation_space}

    def compute_reward(self, achieved, desired, info):
        return float(achieved[0] == desired[0])

    def compute_terminated(self, achieved, desired, info):
        return bool(achieved[0] == desired[0])


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("sac", {}),
        ("td3", {"n_step": 3, "num_envs": 3, "num_stack_frames": 2}),
        ("dqn", {"n_step": 2, "num_envs": 2, "prioritized": True}),
        ("dqn", {"env_kwargs": {"image": True}}),
    ],
)
@pytest.mark.long
def test_a_goal_comes_from_the_same_episode_with_its_reward_and_end(trainer, agent, settings):
    env = functools.partial(Walk, agent == "dqn")
    live = trainer(env, agent, hindsight_goals=3, sample_batch_size=400, discount=0.5, **settings)
    live.learn(84)  # more than the buffer holds
    batch = live._parts.loop.experience.draw().map(np.asarray)
    fields = live._parts.pipeline.spec.fields
    place, after = (
        rows[:, fields["achieved_goal"].spans[-1].start]
        for rows in (batch.observation, batch.next_observation)
    )
    goals = [
        rows[:, span.start]
        for rows in (batch.observation, batch.next_observation)
        for span in fields["desired_goal"].spans
    ]
    goal = goals[0]
    assert (np.array(goals) == goal).all()
    assert set(goal[300:] % 1000) == {6, 500}
    assert (goal // 1000 == place // 1000).all()
    assert set((goal - place)[:300]) == {1, 2, 3, 4, 5, 6, 7, 8}
    assert (goal[:300] % 1000 <= 8).all()
    assert (after <= np.minimum(goal, place + settings.get("n_step", 1))).all()
    assert (batch.terminated == (after == goal)).all()
    costly = (place % 1000 < 2) & (after % 1000 >= 2)
    expected = (after == goal) * 0.5 ** (after - place - 1) - 5 * costly * 0.5 ** (
        1 - place % 1000 * costly
    )
    assert batch.reward == pytest.approx(expected)


def test_an_end_that_the_goal_does_not_explain_stays():
    goals = Goals(BitFlipping(2), spaces.MultiBinary(2), np.zeros(2))
    assert goals.on_arrival == (0, True)
    achieved, old, new = np.float32([[0, 0, 0], [0, 1, 1], [1, 1, 0]])[..., None].repeat(2, -1)
    for _ in range(2):  # one at a time, and then together
        reward, terminated = goals.relabel(
            achieved, old, new, np.float32([0, -9, -1]), np.array([True, True, False])
        )
        assert (reward.tolist(), terminated.tolist()) == ([-1, -9, 0], [False, True, True])


@pytest.mark.parametrize(
    ("agent", "vector"), [("ddpg", False), pytest.param("brisk", True, marks=pytest.mark.long)]
)
@pytest.mark.long
def test_a_run_resumes_to_the_bit(train, agent, vector):
    env = (lambda: gymnasium.vector.SyncVectorEnv([Walk] * 4)) if vector else Walk
    settings = {"hindsight_goals": 4, "n_step": 2, "num_envs": 4}
    whole = train(env, agent, run_name="whole", **settings)
    train(env, agent, run_name="broken", max_timesteps=64, **settings)
    assert weights(train(env, agent, run_name="broken", **settings).directory) == weights(
        whole.directory
    )


@pytest.mark.long
@pytest.mark.parametrize(("agent", "steps"), [("dqn", 6_000), ("brisk", 20_000)])
def test_it_learns_to_flip_bits(tmp_path, capsys, agent, steps):
    tfrl.train_online(
        "benchmarks.tasks:BitFlipping-v0",
        agent=agent,
        env_kwargs={"bits": 10},
        hindsight_goals=4,
        max_timesteps=steps,
        eval_interval=0,
        update_boost=1 if agent == "dqn" else 3,
        eval_episodes=50,
        seed=0,
        save_dir=tmp_path,
    )
    assert int(capsys.readouterr().out.partition("success")[2].partition("%")[0]) >= 90


class Curious(Walk):
    def compute_reward(self, achieved, desired, info):
        return info["bonus"]


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Follow-v0", {}, "Dict observations with the keys achieved_goal and desired_goal"),
        (Curious, {}, r"empty info, which gave KeyError\('bonus'\)"),
        (Walk, {"clip_rewards": True}, "neither clip_rewards"),
    ],
)
def test_what_cannot_be_relabelled_is_refused(train, env, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        train(env, "sac", hindsight_goals=4, **settings)


def test_brisk_suggests_it_and_a_scaling_wrapper_is_noticed(trainer, caplog):
    trainer(Walk, "brisk")
    assert "add --hindsight_goals=4" in caplog.text
    caplog.clear()
    doubled = functools.partial(gymnasium.wrappers.TransformReward, func=lambda r: 2 * r)
    trainer(lambda: doubled(BitFlipping(4)), "dqn", hindsight_goals=4, eval_interval=0).learn(30)
    assert caplog.text.count("give different rewards") == 1


@pytest.mark.parametrize("name", ["compute_reward", "compute_terminated"])
def test_a_method_that_draws_the_next_goal_is_refused(train, name):
    def drawing(self, *arguments):
        self.goal += self.np_random.integers(1, 9)
        return getattr(Walk, name)(self, *arguments)

    with pytest.raises(tfrl.UsageError, match="draws from its generator"):
        train(type("Restless", (Walk,), {name: drawing}), "sac", hindsight_goals=4)
