"""Environments that break Gymnasium's interface, or tfrl's limits."""

import functools
import sys
import types

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

import tfrl
from tests.helpers import running
from tfrl import UsageError

UNIT, ZERO = spaces.Box(-1, 1, (1,)), np.zeros(1, np.float32)
pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")  # from Gymnasium's own checker


class Returns(gymnasium.Env):
    def __init__(self, reset=(ZERO, {}), step=(ZERO, 1.0, False, False, {}), **own_spaces):
        self.results = reset, step
        self.observation_space, self.action_space = UNIT, spaces.Discrete(2)
        vars(self).update(own_spaces)

    def reset(self, *, seed=None, options=None):
        return self.results[0]

    def step(self, action):
        return self.results[1]


class Unseeded(Returns):
    def reset(self):
        return ZERO, {}


def train_step(source, **settings):
    with running(source, **settings) as runner:
        return runner.step(np.zeros(1, np.int32)).reward[0]


def collect_step(source):
    with tfrl.Collector(source) as collector:
        return collector.step([0]).reward[0]


@pytest.fixture
def register(monkeypatch):
    def register(make):
        spec = EnvSpec("Mine-v0", lambda: make(), max_episode_steps=5)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return spec.id

    return register


@pytest.mark.parametrize("play", [train_step, collect_step])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Unseeded, "reset does not take.*seed.*Shimmy"),
        (lambda: Returns(reset=ZERO), "reset returned array.*Shimmy"),
        (lambda: Returns(reset=(0.5, 0.5)), "reset returned.*info is a dict"),
        (lambda: Returns(reset={"a": 0, "b": 1}), "reset returned"),
        (lambda: Returns(step=(ZERO, 0.0, False, {})), "returned 4 values.*Shimmy"),
        (lambda: Returns(step=None), "step returned None"),
        (lambda: Returns(step=(ZERO, 0.0, False, False, None)), "None as its info"),
        (lambda: Returns(step=(ZERO, None, False, False, {})), "reward is None, at step 1"),
        (lambda: Returns(step=(ZERO, "good", False, False, {})), "reward is 'good'"),
        (lambda: Returns(step=(ZERO, [1, 2], False, False, {})), r"reward is \[1, 2\]"),
        (lambda: Returns(step=(ZERO, 1j, False, False, {})), "reward is 1j"),
        (lambda: Returns(step=(ZERO, 0.0, "False", False, {})), "terminated is 'False'"),
        (lambda: Returns(step=(ZERO, 0.0, False, np.ones(2), {})), "truncated is array"),
    ],
)
def test_a_broken_interface_is_named_however_it_is_made(play, make, message, register):
    for source in make, register(make), lambda: gymnasium.make(register(make)):
        with pytest.raises(UsageError, match=message):
            play(source)


def test_a_missing_space_or_key_is_named(register):
    for make, message in [
        (lambda: Returns(observation_space=None), "observation_space is None"),
        (lambda: Returns(observation_space=spaces.Dict(a=UNIT)), "lacks the key 'a'.*reset"),
    ]:
        with pytest.raises(UsageError, match=message):
            train_step(register(make))


@pytest.mark.parametrize("play", [train_step, collect_step])
def test_harmless_forms_and_wrappers_that_mend_the_form_work(play):
    class Mended(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action), {}

    assert play(lambda: Returns((ZERO, None), [ZERO, np.float32([2]), 0, np.False_, {}])) == 2
    assert play(lambda: Mended(Returns(step=(ZERO, 2, False, False)))) == 2
    several = Returns(step=(ZERO, [1, 1], False, False, {}))
    assert play(lambda: gymnasium.wrappers.TransformReward(several, sum)) == 2


@pytest.mark.parametrize("method", ["reset", "step"])
def test_an_exception_in_the_environments_own_code_keeps_its_traceback(method):
    def faulty(self, *arguments, **keywords):
        return len(3)

    with pytest.raises(TypeError, match="has no len") as caught:
        train_step(type("Faulty", (Returns,), {method: faulty}))
    assert caught.traceback[-1].name == "faulty"


def test_an_exception_while_making_it_by_name_is_located(register):
    with pytest.raises(UsageError, match=r"has no len.*test_interface.py, line \d+"):
        train_step(register(lambda: len(3)))


def test_an_environment_of_the_old_gym_is_sent_to_shimmy(register, monkeypatch):
    monkeypatch.setitem(sys.modules, "gym", types.ModuleType("gym"))
    old = type("Mine", (type("Env", (), {"__module__": "gym.core"}),), {})
    for source in old, register(old), "RegisteredWithGym-v0":
        with pytest.raises(UsageError, match="GymV21CompatibilityV0"):
            train_step(source)


def test_a_team_with_an_old_interface_is_named():
    team = types.SimpleNamespace(
        possible_agents=["a"],
        observation_space=lambda _: UNIT,
        action_space=lambda _: spaces.Discrete(2),
        reset=lambda seed: {"a": ZERO},
        close=lambda: None,
    )
    with pytest.raises(UsageError, match="must return `observations, infos`"):
        train_step(lambda: team)


def nest(depth, width=1):
    return functools.reduce(lambda inner, _: spaces.Tuple([inner] * width), range(depth), UNIT)


@pytest.mark.parametrize(
    ("name", "space", "message"),
    [
        ("observation_space", lambda: spaces.Discrete(10**9), "limit is 10,000,000"),
        ("observation_space", lambda: spaces.MultiDiscrete([2**62] * 4), "limit is 10,000,000"),
        ("observation_space", lambda: spaces.MultiBinary([10**6] * 2), "limit is 10,000,000"),
        ("observation_space", lambda: spaces.Box(0, 1, (10**9, 10**9)), "10,000,000 numbers"),
        ("observation_space", lambda: nest(2_000), "50 deep"),
        ("observation_space", lambda: nest(51), "50 deep"),
        ("action_space", lambda: spaces.Discrete(10**9), "limit is 1,000,000"),
        ("action_space", lambda: spaces.Box(0, 1, (2 * 10**6,)), "limit is 1,000,000"),
        ("action_space", lambda: nest(2_000), "50 deep"),
    ],
)
def test_an_oversized_space_is_refused(name, space, message, register):
    def make():
        return Returns(**{name: space()})

    for source in make, register(make):
        with pytest.raises(UsageError, match=message):
            train_step(source)


def test_parts_and_stacked_frames_count_toward_the_limits():
    with pytest.raises(UsageError, match="100,000 parts"):
        train_step(lambda: Returns(observation_space=nest(40, width=2)))
    with pytest.raises(UsageError, match="num_stack_frames"):
        many = spaces.Discrete(10**5)
        train_step(lambda: Returns(observation_space=many), num_stack_frames=101)


def test_a_hundred_thousand_actions_are_allowed():
    assert train_step(lambda: Returns(action_space=spaces.Discrete(100_000))) == 1
