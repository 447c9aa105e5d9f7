"""What an environment or a caller gives, held against the observation space."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.helpers import encode_episode, play, running
from tests.wrappers.test_pipeline import NESTED, UNIT
from tfrl import NumericalError, UsageError
from tfrl.envs.runner import Runner
from tfrl.wrappers.checks import SpaceError, checked
from tfrl.wrappers.pipeline import Pipeline

BYTES = spaces.Box(0, 255, (2,), np.uint8)
MATRIX = spaces.Box(0, 9, (2, 3))
GRID = spaces.MultiDiscrete([3, 3])


class Gives(gymnasium.Env):
    """Gives `value` at the second step of an episode, and otherwise a sample of the space."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, value):
        self.observation_space, self.value = space, value
        space.seed(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        observation = self.value if self.steps == 2 else self.observation_space.sample()
        return observation, 0.0, self.steps == 3, False, {}


def encode(space, value):
    return encode_episode(Pipeline(space, UNIT), [value])[0]


MISFITS = [
    (spaces.Discrete(5), -1, r" is -1, which is outside Discrete\(5\)"),
    (spaces.Discrete(5), 5, " is 5"),
    (spaces.Discrete(5, start=1), np.uint8(0), " is 0"),
    (spaces.Discrete(5), 1.5, " is 1.5"),
    (spaces.Discrete(5), np.nan, " is nan"),
    (spaces.Discrete(5), 10**30, r" is 1e\+30"),
    (spaces.Discrete(5), [1, 2], r" has the shape \(2,\)"),
    (GRID, [3, 1], r"\[0\] is 3"),
    (GRID, [1, -1], r"\[1\] is -1"),
    (GRID, 1, r" has the shape \(\)"),
    (spaces.MultiBinary(2), [0, 2], r"\[1\] is 2"),
    (spaces.MultiBinary(2), [0.5, 1], r"\[0\] is 0.5"),
    (BYTES, [1, 0.7], r"\[1\] is 0.7, which a Box of uint8 cannot hold"),
    (BYTES, np.array([256, 0]), r"\[0\] is 256"),
    (BYTES, np.int8([0, -1]), r"\[1\] is -1"),
    (BYTES, [0, np.inf], r"\[1\] is inf"),
    (spaces.Box(0, 1, (1,), bool), [2], r"\[0\] is 2"),
    (MATRIX, np.zeros((3, 2)), r" has the shape \(3, 2\)"),
    (MATRIX, [[1, 2, 3], [4]], " is .* not a number"),
    (spaces.Box(0, 255, (8, 8, 3), np.uint8), np.zeros((3, 8, 8), np.uint8), " has the shape"),
    (UNIT, None, " is None"),
    (UNIT, [1j], " is .* not a number"),
    (spaces.Dict(a=UNIT, b=GRID), {"a": [0]}, " lacks the key 'b'"),
    (spaces.Dict(a=UNIT), np.zeros(1), " lacks the key 'a'"),
    (spaces.Tuple([UNIT, UNIT]), ([0], [0], [0]), " is .* not a tuple of 2"),
    (spaces.Tuple([UNIT, UNIT]), 0.5, " is .* not a tuple of 2"),
    (spaces.Dict(a=spaces.Tuple([UNIT, GRID])), {"a": (0, [0, 3])}, r"\['a'\]\[1\]\[1\] is 3"),
    (spaces.Tuple([UNIT, BYTES]), ([0, 0], [1]), r"\[0\] has the shape"),
]


@pytest.mark.parametrize(("space", "value", "message"), MISFITS)
def test_a_misfit_is_refused_with_its_entry_and_step(space, value, message):
    message = f"observation{message}.* at step 2 of the episode"
    with running(lambda: Gives(space, value)) as runner, pytest.raises(UsageError, match=message):
        play(runner, lambda _: [0], 2)
    with (
        tfrl.Collector(lambda: Gives(space, value)) as collector,
        pytest.raises(UsageError, match=message),
    ):
        collector.collect(lambda _: [0], steps=2)


@pytest.mark.parametrize(
    ("space", "value", "expected"),
    [
        (UNIT, 7, [7]),
        (UNIT, np.array([0.5], object), [0.5]),
        (spaces.Box(0, 1, (2,)), [[1, 2]], [1, 2]),
        (spaces.Box(0, 1, (4,)), [[1, 2], [3, 4]], [1, 2, 3, 4]),
        (MATRIX, np.arange(6), range(6)),
        (MATRIX, np.arange(6).reshape(1, 2, 3), range(6)),
        (MATRIX, np.asfortranarray(np.arange(6, dtype="f").reshape(2, 3)), range(6)),
        (BYTES, [255.0, 0.0], [255, 0]),
        (spaces.Box(0, 1, (1,), np.int64), [-4], [-4]),
        (spaces.Discrete(2), True, [0, 1]),
        (spaces.Discrete(2, start=-1), np.array([-1]), [1, 0]),
        (spaces.MultiBinary(2), [True, 0.0], [1, 0]),
        (spaces.Dict(a=UNIT), {"a": 1, "extra": None}, [1]),
        (spaces.Tuple([UNIT, UNIT]), np.array([1, 2]), [1, 2]),
    ],
)
def test_what_does_no_harm_is_taken(space, value, expected):
    assert encode(space, value).tolist() == list(expected)


@pytest.mark.parametrize(
    "space", [NESTED, MATRIX, spaces.MultiDiscrete([[2, 3], [4, 100]], np.int8), BYTES]
)
def test_samples_are_flattened_as_by_gymnasium(space):
    space.seed(0)
    for value in [space.sample() for _ in range(20)]:
        np.testing.assert_array_equal(
            encode(space, value), np.float32(spaces.flatten(space, value))
        )


def test_nan_stops_training_as_a_numerical_error(train):
    with pytest.raises(NumericalError):
        train(lambda: Gives(spaces.Dict(a=UNIT), {"a": [np.nan]}), "dqn")


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_loaded_policy_refuses_nan_and_keeps_its_place_in_the_episode(train):
    run = train(num_stack_frames=2, time_feature=True, agent="a2c")
    policy, other = tfrl.load_policy(run.directory), tfrl.load_policy(run.directory)
    assert policy([0.5]) == other([0.5])
    for value in np.nan, -np.inf, 1e300:
        with pytest.raises(UsageError, match=r"observation\[0\] is .* not a finite .* step 1 "):
            policy([value])
    assert policy([0.25]) == other([0.25])


def test_nan_is_named_inside_a_nest_and_in_a_mask():
    with pytest.raises(SpaceError, match=r"\['a'\]\[0\] is nan"):
        checked(spaces.Dict(a=UNIT), {"a": [np.nan]}, finite=True)
    with pytest.raises(UsageError, match="action_mask holds a NaN"):
        encode_episode(Pipeline(UNIT, spaces.Discrete(2)), [[0]], [1, np.nan])


def test_a_policy_reads_a_dict_by_key_and_is_not_trained_on_in_another_order():
    own, other = spaces.Dict(a=UNIT, b=UNIT), spaces.Dict(b=UNIT, a=UNIT)
    policy = Pipeline(own, Gives.action_space)
    with running(lambda: Gives(other, {"a": 1, "b": 2})) as runner:
        with pytest.raises(UsageError, match="keys in another order"):
            policy.check_matches(runner.pipeline)
        fitted = Runner(runner.envs, policy.for_env(other, Gives.action_space), seed=0)
        assert play(fitted, lambda _: [0], 2).next_observation[1, 0, :2].tolist() == [1, 2]
