import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.helpers import pipeline_of
from tfrl import UsageError
from tfrl.policies.export.standalone import TensorOps
from tfrl.wrappers.proposal import proposed_actions
from tfrl.wrappers.spaces import unstack
from tfrl.wrappers.stage import PipelineState

SEEN = spaces.Box(-1, 1, (1,))


@settings(max_examples=60)
@given(
    low=st.floats(-1e4, 1e4),
    span=st.floats(0.01, 1e4),
    share=st.floats(0.001, 1.5),
    dtype=st.sampled_from(["float32", "float64", "int32"]),
    controller=st.sampled_from(["", "any:rule"]),
    xp=st.sampled_from([np, TensorOps()]),
    seed=st.integers(0, 99),
)
def test_no_move_passes_the_limit(low, span, share, dtype, controller, xp, seed):
    limit, generator = span * share, np.random.default_rng(seed)
    assume(limit >= (1 if dtype == "int32" else (abs(low) + span) / 1e5))
    box = spaces.Box(*np.array([[low] * 2, [low + span + 1] * 2]).astype(dtype), dtype=dtype)
    space = spaces.Tuple([spaces.Discrete(2), box])
    pipeline = pipeline_of(SEEN, space, controller=controller, max_action_change=(limit, 1e9))
    state, moves = pipeline.initial_state(16), []
    if xp is not np:
        stages = [x if x is None else tf.constant(x) for x in state.stages]
        state = PipelineState(tf.zeros([16, 1]), stages)
    for _ in range(12):
        proposed = np.float32(generator.uniform(low, low + span, (16, 3)) * [0, 1, 1])
        _, state = pipeline.run(
            xp, np.zeros((16, 1), "f"), None, state, False, proposed if controller else None
        )
        wish = np.float32(generator.normal(0, 2, (16, 3)) * [0, 1, 1])
        (_, sent), state = pipeline.act(wish, state, xp)
        moves.append(np.asarray(sent, float))
    largest = abs(np.diff(moves, axis=0)).max((0, 1))
    assert largest[0] <= limit
    assert largest[0] >= min(np.floor(limit) if dtype == "int32" else limit, span / 2) / 10
    assert largest[1] >= span / 2  # the other entry has a limit of its own


def test_the_agent_sees_its_reach_and_the_first_action_keeps_near_the_controller():
    space = spaces.Box(0, 100, (1,))
    pipeline = pipeline_of(SEEN, space, controller="any:rule", max_action_change=(10,))
    seen, state = pipeline.observe(
        np.float32([[0.5]]), None, pipeline.initial_state(1), np.float32([[95]])
    )
    np.testing.assert_allclose(seen, [[0.5, 0.9, 0.7, 1]], atol=1e-5)
    sent, state = pipeline.act(np.float32([[-1]]), state)
    np.testing.assert_allclose(sent, [[85]], atol=1e-3)
    seen, _ = pipeline.observe(np.float32([[0.5]]), None, state, np.float32([[0]]))
    np.testing.assert_allclose(seen, [[0.5, -1, 0.5, 0.9]], atol=1e-5)


@pytest.mark.parametrize(
    ("space", "limits", "message"),
    [
        (spaces.Discrete(3), (1,), "all discrete"),
        (spaces.Box(0, 1, (3,)), (1, 1), "one for each"),
        (spaces.Box(0, 9, (1,), int), (0.5,), "too small"),
    ],
)
def test_a_limit_that_cannot_hold_is_refused(space, limits, message):
    with pytest.raises(UsageError, match=message):
        pipeline_of(SEEN, space, max_action_change=limits)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-1),
        spaces.Box(3, 9, (2, 2)),
        spaces.Box(-5, 9, (2,), int),
        spaces.Dict(a=spaces.Box(0, 50, (2,)), b=spaces.MultiBinary(3), c=spaces.Box(-1, 0, ())),
        spaces.Tuple([spaces.Box(0, 1, (1,)), spaces.MultiDiscrete([2, 5])]),
    ],
)
def test_a_controllers_action_comes_back_as_it_went_in(space):
    pipeline = pipeline_of(SEEN, space, controller="any:rule", history="on")
    space.seed(0)
    raw = np.array([pipeline.actions.join(space.sample()) for _ in range(20)])
    seen, state = pipeline.observe(np.zeros((20, 1), "f"), None, pipeline.initial_state(20), raw)
    sent, _ = pipeline.act(proposed_actions(seen, pipeline.spec), state)
    np.testing.assert_allclose([*map(pipeline.actions.join, unstack(space, sent))], raw, atol=1e-5)
