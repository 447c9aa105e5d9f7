"""Simulators that step many sub-environments at once."""

import functools

import gymnasium
import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit
from hypothesis import strategies as st

import tfrl
from tests.agents.cases import ONLINE, SMALL, TASKS
from tests.helpers import STATED_UNITS, records, running, stored_rows, weights
from tests.toys import Match
from tfrl.agents.catalogue import find_agent
from tfrl.commands.evaluate import score_policy
from tfrl.commands.policy_flags import ScoringConfig
from tfrl.envs.backlog import CUT, LONGEST_WAIT, Backlog
from tfrl.types import Transition

MODES = pytest.mark.parametrize("mode", [mode.value for mode in AutoresetMode])
# tfrl resets a bare SyncVectorEnv itself. Behind a wrapper, it spends a step on each reset.
KINDS = pytest.mark.parametrize("mode", [*(mode.value for mode in AutoresetMode), "wrapped"])


class Ladder(gymnasium.Env):
    """Number w climbs 2 + w rungs. Odd episodes terminate, and even ones run out of time."""

    action_space = spaces.Discrete(3, start=1)
    observation_space = spaces.Dict({"place": spaces.Box(0, 1e6, (3,)), "odd": spaces.Discrete(2)})

    def __init__(self, index):
        self.index, self.episode, self.bonus = index, 0, 0.0

    def reset(self, *, seed=None, options=None):
        self.episode, self.rung = 1 if seed is not None else self.episode + 1, 0
        return self.seen()

    def step(self, action):
        self.rung += 1
        (observation, info), top = self.seen(), self.rung == 2 + self.index
        odd = bool(self.episode % 2)
        return observation, action + self.bonus, top and odd, top and not odd, info

    def seen(self):
        place = np.float32([self.index, self.episode, self.rung])
        info = {"action_mask": np.arange(3) != self.rung % 3, "rung": self.rung}
        return {"place": place, "odd": self.episode % 2}, info


def vector_of(makers, mode):
    if mode == "piped":
        return gymnasium.vector.AsyncVectorEnv(makers, shared_memory=False)
    if mode == "wrapped":
        return VectorWrapper(SyncVectorEnv(makers, copy=False))
    return SyncVectorEnv(makers, copy=False, autoreset_mode=mode)


def ladders(mode, num_envs=3):
    """It fills the same arrays at each step, as fast simulators do."""
    makers = [functools.partial(Ladder, index) for index in range(num_envs)]
    return vector_of(makers, mode)


def top_legal(observation, action_mask):
    return 1 + np.flatnonzero(action_mask)[-1]


class Drift(VectorEnv):
    """It has one generator for all. In SAME_STEP, it gives a whole batch as final."""

    max_episode_steps = 9

    def __init__(self, num_envs=4, mode="NextStep", discrete=False, fault=None):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": mode}
        self.single_observation_space = spaces.Box(-9, 9, (2,))
        self.single_action_space = spaces.Discrete(2) if discrete else spaces.Box(-2, 2, (1,))
        self.action_space = gymnasium.vector.utils.batch_space(self.single_action_space, num_envs)
        self.mode, self.fault, self.wind, self.steps = mode, fault, 0.0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if not options or self.fault == "resets all":
            self.x, self.due = np.zeros((self.num_envs, 2)), np.ones(self.num_envs, bool)
        self.begin(self.due.copy())
        return self.x, {}

    def begin(self, which):
        self.x[which] = self.np_random.uniform(0, [1, 0], (which.sum(), 2))
        self.due &= ~which

    def step(self, actions):
        assert self.action_space.contains(actions)
        self.steps += 1
        if self.fault == self.steps:
            raise OSError("The simulator has crashed.")
        self.x += np.c_[np.ravel(actions) / 4 + self.wind, np.ones(self.num_envs)]
        fell = (self.np_random.random(self.num_envs) < 0.2) & ~self.due
        late, reward = (self.x[:, 1] == 9) & ~self.due, -abs(self.x[:, 0])
        self.begin(self.due.copy())
        self.due, info = fell | late, {"height": self.x[:, 0].copy()}
        if self.fault == "noise":
            self.x[:, 0] += np.random.default_rng().random()
        if self.mode == "SameStep":
            info["final_obs"] = self.x.copy()
            self.begin(self.due.copy())
        return self.x, reward, fell, late, info


def flat(rows):
    return [np.asarray(leaf).tolist() for leaf in tf.nest.flatten(rows)]


def singles():
    indices = iter(range(3))
    return lambda: Ladder(next(indices))


@pytest.mark.parametrize("mode", [*KINDS.args[1], "piped"])
@pytest.mark.parametrize("amount", [{"steps": 20}, {"episodes": 7}])
def test_every_mode_gives_the_transitions_of_single_environments(mode, amount):
    def policy(observation):
        return 1 + observation["place"][:, 2].astype(int) % 3, {"odd": observation["odd"]}

    with tfrl.Collector(singles(), 3) as plain, tfrl.Collector(ladders(mode)) as native:
        ours, theirs = (each.collect(policy, **amount) for each in (native, plain))
        if "episodes" in amount:  # which come as they end
            ours, theirs = (x[np.lexsort(x.observation["place"].T[::-1])] for x in (ours, theirs))
        assert flat(ours) == flat(theirs)
        assert native.episodes[0] == plain.episodes[0] == (3, 2, {"rung": 2})
        if "steps" in amount:
            assert flat(native.collect(policy, steps=5)) == flat(plain.collect(policy, steps=5))
            assert native.steps == 75
    assert not native.envs.example.closed
    native.envs.example.close()


@KINDS
def test_stacks_time_and_masks_are_those_of_single_environments(mode):
    settings = {"num_stack_frames": 3, "time_feature": True, "max_episode_steps": 10}

    def policy(observation):
        return observation[:, -3:].argmax(axis=1)

    with running(singles(), 3, **settings) as plain, running(ladders(mode), **settings) as native:
        for _ in range(20):
            while (rows := native.step(policy(native.observation))) is None:
                pass
            assert flat(rows) == flat(plain.step(policy(plain.observation)))
            assert native.began.tolist() == plain.began.tolist()


@hypothesis.given(st.lists(st.integers(1, 90), min_size=1, max_size=40), st.integers(0, 300))
def test_the_backlog_loses_no_row_and_ends_an_episode_at_each_cut(lengths, restart):
    count, lengths = len(lengths), np.array(lengths)
    backlog, made, given, never = Backlog(count), np.zeros(count, int), [], np.zeros(count, bool)
    for step in range(400):
        real, number = step % (lengths + 1) < lengths, 1000 * np.arange(count) + made
        last = step % (lengths + 1) == lengths - 1
        rows = Transition(np.where(real, number, -1), made, made, made, last, last, {CUT: never})
        made = made + real
        given += [row for row in [backlog.pass_on(rows, real)] if row is not None]
        if step == restart:
            state, backlog = backlog.state(), Backlog(count)
            backlog.restore(state)
    rows, state = Transition.stack(given), backlog.state()
    waiting = []
    for index, length in enumerate(state["waiting"] if state else ()):
        waiting += state["rows"]["observation"][:length, index].tolist()
    every = [1000 * index + n for index in range(count) for n in range(made[index])]
    assert sorted([*rows.observation.ravel().tolist(), *waiting]) == every
    assert len(waiting) <= count * (LONGEST_WAIT + count)
    assert ((np.diff(rows.observation, axis=0) == 1) | rows.ended[:-1]).all()
    assert rows.extras[CUT][rows.ended & ~rows.terminated].all()


class Numbered(gymnasium.Env):
    """It numbers its transitions in `made`, and shows the number of the next."""

    observation_space, action_space = spaces.Box(0, 1e6, (1,)), spaces.Discrete(2)

    def __init__(self, length, first):
        self.length, self.made = length, [first]

    def reset(self, *, seed=None, options=None):
        self.time, self.made = 0, self.made[:1] if seed is not None else self.made
        return np.float32(self.made[-1:]), {}

    def step(self, action):
        self.time += 1
        self.made.append(self.made[-1] + 1)
        return np.float32(self.made[-1:]), 1.0, self.time == self.length, False, {}


@KINDS
def test_every_transition_reaches_replay_however_unequal_the_episodes(train, mode):
    def make():
        lengths = enumerate([3, 3, 70, 90])
        return vector_of([functools.partial(Numbered, n, 10_000 * i) for i, n in lengths], mode)

    settings = {"replay_capacity": 2_400, "max_timesteps": 2_400, "eval_interval": 0}
    with train(make, live=True, checkpoint_interval=0, **settings, **STATED_UNITS) as trainer:
        trainer.learn(2_000)
        made = {number for each in trainer.envs.get_attr("made") for number in each[:-1]}
        rows = trainer.replay.gather_all().map(np.array)
    stored = rows.observation[..., 0].ravel().tolist()
    assert len(set(stored)) == len(stored) and set(stored) <= made
    still_to_come = 4 + (3 * LONGEST_WAIT if mode == "wrapped" else 0)
    assert len(made) - len(stored) <= still_to_come
    assert (rows.next_observation[..., 0] == rows.observation[..., 0] + 1).all()


@MODES
@pytest.mark.long
def test_replay_holds_only_true_transitions(train, mode):
    run = train(functools.partial(Drift, mode=mode), "td3", replay_capacity=400, max_timesteps=300)
    seen, action, reward, after, terminated, ended = stored_rows(run.directory)
    assert after - seen == pytest.approx(
        np.dstack([action.clip(-1, 1) / 2, ended * 0 + 1]), abs=1e-5
    )
    assert reward == pytest.approx(-abs(after[..., 0]))
    assert (seen[1:, :, 1] == np.where(ended[:-1], 0, after[:-1, :, 1])).all()
    assert set(after[ended & ~terminated][:, 1]) == {9}
    assert {"train/info/height", "eval/info/height"} <= records(run.directory)[-1].keys()


@pytest.mark.parametrize(
    ("agent", "mode"),
    [("ppo", "NextStep"), ("dqn", "NextStep"), ("td3", "SameStep"), ("a2c", "Disabled")],
)
@pytest.mark.long
def test_a_run_resumes_to_the_bit_and_repeats_calls(train, agent, mode, caplog):
    def open_run(name):
        make = functools.partial(Drift, mode=mode, discrete=agent == "dqn")
        return train(make, agent, live=True, run_name=name, max_timesteps=200)

    for name, pieces in [("whole", [[40, 160]]), ("broken", [[40, 36], [124]])]:
        for piece in pieces:
            with open_run(name) as trainer:
                for steps in piece:
                    trainer.learn(steps)
                    if trainer.step == 40:
                        trainer.envs.set_attr("wind", 0.25)
                assert trainer.envs.get_attr("wind") == (0.25,)
    assert weights(trainer.directory) == weights(trainer.directory.parent / "whole")
    assert "Cannot go on" not in caplog.text


def test_a_simulator_that_is_seeded_only_when_it_is_made_resumes_to_the_bit(train, caplog):
    class Pool(Drift):
        def __init__(self):
            super().__init__()
            self.np_random = np.random.default_rng(0)

        def reset(self, *, seed=None, options=None):
            return super().reset(options=options)

    for steps, name in [(80, "whole"), (40, "broken"), (80, "broken")]:
        run = train(Pool, run_name=name, max_timesteps=steps)
    assert weights(run.directory) == weights(run.directory.parent / "whole")
    assert "Cannot go on" not in caplog.text


@pytest.mark.long
def test_a_crash_costs_nothing_and_noise_is_told(train, caplog):
    whole = train(Drift, "ppo", run_name="whole")
    faults = iter([14, None])  # in training, and in evaluation
    with pytest.raises(OSError, match="crashed"):
        train(lambda: Drift(fault=next(faults)), "ppo", run_name="broken")
    assert weights(train(Drift, "ppo", run_name="broken").directory) == weights(whole.directory)
    assert "Cannot go on" not in caplog.text
    for steps in (40, 80):
        train(functools.partial(Drift, fault="noise"), "ppo", run_name="noise", max_timesteps=steps)
    assert caplog.text.count("did not replay it the same") == 1


@pytest.mark.long
@pytest.mark.parametrize("agent", ONLINE)
def test_every_online_agent_takes_one(train, agent):
    task = TASKS[next(kind for kind in TASKS if kind in find_agent(agent).action_kinds)]
    make = functools.partial(
        gymnasium.make_vec, task["env"], 3, "sync", **task.get("env_kwargs", {})
    )
    run = train(lambda: make(), agent, num_envs=3, **SMALL.get(agent, {}))
    assert run.summary["steps"] == 90
    assert any("loss" in tag or "error" in tag for line in records(run.directory) for tag in line)


def first_legal(observation, action_mask):
    mask = observation["action_mask"] if action_mask is None else action_mask
    return np.reshape(mask, (-1, 3)).argmax(axis=1) + 5


@pytest.mark.parametrize(("choices", "mask"), [(1, "info"), (2, "info"), (2, "dict")])
def test_sub_environments_that_are_not_scored_take_no_illegal_action(train, choices, mask):
    def make():  # which raises at an illegal action
        return SyncVectorEnv([lambda: TimeLimit(Match(choices, mask, start=5), 10)] * 4)

    with train(make, "ppo", live=True, num_envs=4, baselines=[first_legal, "random"]) as trainer:
        assert trainer.evaluate(1)["mean_length"] == 10


@MODES
@pytest.mark.long
def test_evaluation_and_rules_play_whole_episodes_of_an_instance(train, mode, caplog):
    vector = ladders(mode)
    with train(vector, "dqn", live=True, eval_episodes=5, baselines=[top_legal]) as trainer:
        trainer.envs.set_attr("bonus", [0, 0, 100])
        trainer.learn(30)
        scores = trainer.evaluate(4)
    assert scores["mean_length"] == (2 + 3 + 4 + 2) / 4
    assert scores["baselines"][f"{__name__}:top_legal"]["returns"] == [6, 8, 411, 6]
    assert caplog.text.count("cuts its open episodes") == 1
    assert not vector.closed


def test_an_id_gives_its_own_vector_environment_at_a_pace_to_match(tmp_path):
    run = tfrl.train_online(
        "CartPole-v1",
        agent="ppo",
        native_vector=True,
        num_envs=64,
        rollout_length=128,
        num_epochs=1,
        minibatch_size=512,
        max_timesteps=24_576,
        xla=False,
        save_dir=tmp_path,
    )
    assert [line["step"] for line in records(run.directory)] == [20_032, 24_576]
    assert (
        score_policy(ScoringConfig(run_dir=str(run.directory)))["mean_return"]
        == (run.summary["last_score"])
    )


@pytest.mark.long
def test_ale_pys_vector_environment_trains_and_resumes(train, caplog):
    game = {"native_vector": True, "num_envs": 2, "max_episode_steps": 30, "eval_episodes": 1}
    game |= {"env": "ALE/Breakout-v5", "agent": "a2c", "eval_interval": 0, "max_timesteps": 80}
    whole = train(run_name="whole", **game)
    with train(run_name="broken", live=True, **game) as trainer:
        trainer.learn(68)
    broken = train(run_name="broken", **game)
    assert weights(broken.directory) == weights(whole.directory)
    assert 20 < records(whole.directory)[-1]["eval/average episode length"] <= 30
    assert "Cannot go on" not in caplog.text


def declaring(declared, **arguments):
    vector = Drift(**arguments)
    vector.metadata = {"autoreset_mode": declared}
    return vector


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (lambda: declaring(None), {}, "does not say when it resets"),
        (lambda: declaring("SameStep"), {}, "SAME_STEP, but .* lacks final_obs"),
        (lambda: declaring("NextStep", mode="SameStep"), {}, "NEXT_STEP, but .* has final_obs"),
        (Drift, {"num_envs": 3}, "num_envs is 3, but .* has 4 sub-env"),
        (Drift, {"subprocess_envs": True}, "drop subprocess_envs"),
        (Drift, {"max_episode_steps": 2}, "outlasted the time limit of 2"),
        ("Pendulum-v1", {"native_vector": True}, "no vector environment of its own"),
        (functools.partial(Ladder, 0), {"native_vector": True}, "must return a VectorEnv"),
        (functools.cache(Drift), {}, "the same environment twice"),
    ],
)
def test_what_would_give_false_transitions_is_refused(train, env, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        train(env, "td3", **settings)


def test_a_simulator_that_ignores_the_reset_mask_is_named(caplog):
    with tfrl.Collector(Drift(mode="Disabled", fault="resets all")) as collector:
        collector.collect(lambda observation: observation[:, :1], steps=8)
    assert caplog.text.count('ignores options["reset_mask"]') == 1
