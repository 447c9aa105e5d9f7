"""Masks on the discrete parts of a nested action."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tfrl
from tests import helpers
from tests.policies.test_exporting import FORMATS, exported
from tfrl.wrappers.masks import mask_rows, mask_size, read_mask
from tfrl.wrappers.pipeline import Pipeline

BOX, THREE, SWITCHES = spaces.Box(0, 1), spaces.Discrete(3), spaces.MultiBinary(2)
DICT = spaces.Dict([("z", THREE), ("flow", BOX), ("a", THREE), ("pumps", SWITCHES)])
TUPLE = spaces.Tuple([BOX, spaces.MultiDiscrete([2, 3]), spaces.Dict(b=THREE, a=SWITCHES)])
HELD = np.int8([1, 2])  # in Gymnasium's form: the first is on, and the second is free


@pytest.mark.parametrize(
    ("space", "mask", "legal"),
    [
        (DICT, {"pumps": HELD, "a": [0, 1, 0], "flow": None, "z": [1, 0, 0]}, "100 010 01 11"),
        (DICT, {"a": [0, 1, 0]}, "111 010 11 11"),
        (DICT, {"pumps": [[1, 0], [0, 1]], "z": None}, "111 111 10 01"),
        (DICT, ([1, 0, 0], [0, 1, 0], [0, 1], [1, 1]), "100 010 01 11"),
        (DICT, [1, 0, 0, 0, 1, 0, 0, 1, 1, 1], "100 010 01 11"),
        (TUPLE, (None, ([0, 1], [1, 1, 0]), {"a": HELD, "b": [0, 0, 1]}), "01 110 001 01 11"),
        (TUPLE, ([0, 1, 1, 1, 0], {"a": HELD}), "01 110 111 01 11"),
        (TUPLE, (None, None, ([0, 0, 1], None)), "11 111 001 11 11"),
        (spaces.Tuple([spaces.MultiDiscrete([2, 2]), BOX]), ([0, 1], [1, 0]), "01 10"),
        (spaces.Tuple([spaces.Discrete(2), BOX]), (0, 1), "01"),
        (spaces.MultiBinary([2, 2]), np.int8([[0, 1], [2, 0]]), "10 01 11 10"),
        (spaces.MultiDiscrete([[2], [3]]), (([0, 1],), ([1, 0, 1],)), "01 101"),
    ],
)
def test_a_mask_may_have_the_structure_of_the_actions(space, mask, legal):
    expected = [digit == "1" for digit in legal.replace(" ", "")]
    assert read_mask(mask, mask_size(space), space).tolist() == expected


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ({"b": [1, 1, 1]}, "has the key 'b'"),
        ({"a": [1, 1]}, "entry for each"),
        ({"a": [1, 1], "z": [1, 1, 1, 1]}, "entry for each"),
        ({"flow": [1]}, "entry for each"),
        ({"pumps": [True, False]}, "2 to leave it free"),
        ({"a": [1, np.nan, 0]}, "a NaN"),
    ],
)
def test_a_part_that_does_not_fit_is_refused(mask, message):
    with pytest.raises(tfrl.UsageError, match=message):
        read_mask(mask, mask_size(DICT), DICT)


def test_a_batch_may_be_a_nest_of_arrays_or_a_mask_for_each_row():
    space, rows = spaces.Tuple([THREE, BOX, THREE]), np.eye(3)[:2]
    split = mask_rows((rows, None, 1 - rows), 2, space)
    assert read_mask(split[1], 6, space).tolist() == [0, 1, 0, 1, 0, 1]
    assert mask_rows(by_row := tuple(split), 2, space) is by_row


class Plant(gymnasium.Env):
    """Step t allows only a = t % 3, holds the first pump at t % 2, and leaves the rest free."""

    action_space = DICT

    def __init__(self, form, length=4):
        self.form, self.length = form, length
        self.observation_space = spaces.Box(0, 9)
        self.where, _, self.key = form.partition(" ")
        if self.where == "observation":
            held = spaces.Box(0, 2, (2,), np.int8) if self.key != "mask" else spaces.MultiBinary(4)
            masks = spaces.Dict(pumps=held, a=spaces.MultiBinary(3))
            self.observation_space = spaces.Dict({self.key: masks, "t": self.observation_space})
        if form == "method":
            self.action_masks = self.legal

    def legal(self):
        on = self.t % 2
        pumps = [1 - on, on, 1, 1] if self.form == "observation mask" else [on, 2]
        return {"pumps": np.int8(pumps), "a": np.eye(3, dtype=np.int8)[self.t % 3]}

    def observe(self):
        seen = np.float32([self.t])
        if self.where == "observation":
            return {"t": seen, self.key: self.legal()}, {}
        return seen, {self.key: self.legal() | {"flow": None}} if self.key else {}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe()

    def step(self, action):
        assert (action["a"], action["pumps"][0]) == (self.t % 3, self.t % 2)
        self.t += 1
        observation, info = self.observe()
        return observation, 1.0, self.t == self.length, False, info


FORMS = ["method", *(f"{x} {y}" for x in ("info", "observation") for y in ("action_mask", "mask"))]


def vector(form, mode):
    makers = [functools.partial(Plant, form, length) for length in (2, 5)]
    return SyncVectorEnv(makers, autoreset_mode=mode)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_reaches_the_agent_in_the_order_of_the_actions(form, mode):
    def first_legal(seen):
        branches = np.split(seen[:, -10:], [3, 6, 8], axis=1)
        return np.float32([*(each.argmax(axis=1) for each in branches), 0 * seen[:, 0]]).T

    with helpers.running(lambda: vector(form, mode) if mode else Plant(form)) as runner:
        masks = helpers.play(runner, first_legal, steps=12).observation[..., -10:]
    assert (masks.sum(axis=-1) == 3 + 1 + 1 + 2).all()


@pytest.mark.parametrize("step", [0, 1])
def test_a_teacher_sees_an_observed_mask_as_it_was_given(step):
    env = Plant("observation action_mask")
    env.t, pipeline = step, Pipeline(env.observation_space, DICT)
    [encoded] = helpers.encode_episode(pipeline, [given := env.observe()[0]])
    np.testing.assert_equal(pipeline.newest_observation(encoded), given)


def test_a_loaded_policy_takes_such_masks(train):
    run = train(lambda: Plant("method"), "a2c", max_timesteps=16, baselines="random")
    policy, mask = tfrl.load_policy(run.directory), {"pumps": HELD, "a": [0, 0, 1]}
    for action in policy([0], mask), policy.sample([0], seed=0, action_mask=mask):
        assert (action["a"], action["pumps"][0]) == (2, 1)
    assert policy.probabilities([0], mask)[1].tolist() == [0, 0, 1]
    for masks in {"a": np.eye(3)}, [{"a": row} for row in np.eye(3)]:
        assert policy.batch(np.zeros((3, 1)), masks)["a"].tolist() == [0, 1, 2]
    with pytest.raises(tfrl.UsageError, match="allows no action"):
        policy([0], {"a": [0, 0, 0]})


@pytest.mark.long
@pytest.mark.parametrize("form", FORMATS)
def test_an_export_reads_an_observed_mask(train, tmp_path, form):
    run = train(lambda: Plant("observation action_mask"), "a2c", max_timesteps=1)
    play, description = exported(run, form, tmp_path / "policy")
    assert list(description["parts"]) == ["action_mask/pumps", "action_mask/a", "t"]
    outputs = play(observations=np.float32([[1, 0, 0, 0, 1, 0], [0, 1, 0, 1, 0, 0]]))
    assert np.array(outputs["a"]).tolist() == [2, 1]
    assert np.array(outputs["pumps"]).tolist() == [[1, 0], [0, 1]]
