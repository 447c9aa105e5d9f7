"""The codec between any nest of action spaces and an agent's actions."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfrl
from tfrl.networks.distributions import uniform_actions
from tfrl.policies.export.standalone import StandalonePolicy, TensorOps, output_names
from tfrl.types import Spec
from tfrl.wrappers.actions import ActionCodec
from tfrl.wrappers.spaces import unstack

BOX, COUNTS = spaces.Box(0, 4, (2,)), spaces.Box(-1, 2, (2,), np.int64)
LEAVES = [
    *(BOX, COUNTS, spaces.Box(1, 2, (2, 2), np.float64), spaces.Box(0, 1, (), np.float32)),
    *(spaces.Discrete(3, start=-1), spaces.MultiBinary(3), spaces.MultiBinary([2, 2])),
    *(spaces.MultiDiscrete([[2, 3]], start=[[1, 5]]), spaces.MultiDiscrete([2], np.uint8)),
    *(spaces.Box(0, 90, (3,), np.int16), spaces.Box(0, 255, (), np.uint8)),
]
NESTS = st.recursive(
    st.sampled_from(LEAVES),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), parts, min_size=1).map(spaces.Dict)
    ),
    max_leaves=5,
)


@given(NESTS)
def test_any_nest_goes_to_the_environment_and_back_in_numpy_and_in_tensorflow(space):
    codec = ActionCodec(space)
    spec = Spec(codec.spec.mask_size, codec.spec)
    actions = uniform_actions(tf.ones([5, spec.observation_size]), spec, tf.constant([0, 1]))
    assert (actions.shape[1:], actions.dtype) == (codec.spec.shape, codec.spec.dtype)
    batch = codec.to_env(actions.numpy())
    assert all(map(space.contains, unstack(space, batch)))
    one_by_one = np.array([*map(codec.one_to_agent, unstack(space, batch))])
    for other in codec.to_env(one_by_one), codec.to_env(actions, TensorOps()):
        for ours, theirs in zip(tf.nest.flatten(batch), tf.nest.flatten(other), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("space", "kind", "branches", "entries"),
    [
        (spaces.Dict(a=BOX, b=COUNTS), "bounded", (), 4),
        (spaces.Box(0, np.inf, (1,)), "unbounded", (), 1),
        (spaces.Box(0, np.inf, (1,), np.int32), "unbounded", (), 1),
        (spaces.Discrete(3), "discrete", (3,), 0),
        (spaces.MultiBinary(20), "multi_discrete", (2,) * 20, 0),
        (spaces.Tuple([spaces.Discrete(2), BOX, BOX]), "hybrid", (2,), 4),
        (spaces.Dict(a=BOX, b=spaces.MultiBinary(2)), "mixed", (2, 2), 2),
    ],
)
def test_every_space_is_some_branches_and_a_continuous_part(space, kind, branches, entries):
    spec = ActionCodec(space).spec
    assert (spec.kind, spec.branches, len(spec.bounds)) == (kind, branches, entries)


def test_each_integer_gets_an_equal_share_of_the_range():
    values = ActionCodec(COUNTS).to_env(np.linspace(-0.999, 0.999, 400).reshape(-1, 2))
    assert np.unique_counts(values).counts.tolist() == [100] * 4


class Strict(gymnasium.Env):
    observation_space = BOX

    def __init__(self, space):
        self.action_space = space

    def reset(self, *, seed=None, options=None):
        return np.ones(2, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return np.ones(2, np.float32), 0.0, True, False, {}


@pytest.mark.parametrize(
    ("agent", "space"),
    [
        ("td3", spaces.Dict(a=BOX, b=COUNTS)),
        ("a2c", spaces.Tuple([spaces.MultiBinary(2), spaces.Discrete(2, start=3)])),
    ],
)
def test_an_agent_takes_any_nest_of_its_kind(train, agent, space):
    policy = tfrl.load_policy(train(lambda: Strict(space), agent, max_timesteps=24).directory)
    action = policy([1, 1])
    assert space.contains(action)
    exported = StandalonePolicy(policy.graph, policy.pipeline)(tf.ones([1, 2]))
    for name, part in zip(output_names(policy.pipeline), tf.nest.flatten(action), strict=True):
        np.testing.assert_allclose(exported[name][0], part, atol=1e-5)
