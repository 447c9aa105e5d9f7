import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfrl
from tests.helpers import encode_episode, pipeline_of, stored_rows
from tfrl import UsageError
from tfrl.datasets.encoding import encoded_blocks, fit_dataset
from tfrl.files import read_archive, write_archive
from tfrl.policies.export.standalone import StandalonePolicy
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.stage import Stage

UNIT = spaces.Box(-1, 1, (1,))
UNEVEN = spaces.Box(np.float32([0, -3]), np.float32([10, 1]))
NESTED = spaces.Dict(
    [
        ("z", spaces.Box(-1, 1, (2, 2), np.float64)),
        ("a", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])),
        ("m", spaces.MultiDiscrete([2, 3], start=[1, 0])),
    ]
)


def test_actions_scale_with_each_range():
    pipeline = Pipeline(UNIT, UNEVEN)
    np.testing.assert_allclose(pipeline.actions.to_env(np.zeros((1, 2))), [[5, -1]])
    np.testing.assert_allclose(pipeline.actions.to_env(np.full((1, 2), 0.1)), [[5.5, -0.8]])


@given(st.floats(-1e6, 1e6, width=32), st.floats(0, 1e6, width=32), st.floats(-5, 5))
def test_no_action_leaves_the_bounds(low, extent, action):
    space = spaces.Box(np.float32(low), np.float32(low + extent), (2, 1))
    assert space.contains(Pipeline(UNIT, space).actions.to_env(np.float32([[action, -action]]))[0])


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_an_entry_without_bounds_is_not_scaled(bound):
    pipeline = Pipeline(UNIT, spaces.Box(np.float32([0, -bound]), np.float32([10, bound])))
    assert pipeline.spec.action_kind == "unbounded"
    np.testing.assert_allclose(pipeline.actions.to_env(np.float32([[3, 3]])), [[10, 3]])


def test_frames_stack_oldest_first_and_time_comes_last():
    pipeline = pipeline_of(UNIT, UNIT, 4, num_stack_frames=3, time_feature=True)
    encoded = encode_episode(pipeline, [[1], [2], [3], [4]]).tolist()
    assert encoded == [[1, 1, 1, 0], [1, 1, 2, 0.25], [1, 2, 3, 0.5], [2, 3, 4, 0.75]]


def test_a_stored_pipeline_flattens_nested_observations_the_same(tmp_path):
    write_archive(tmp_path / "adapter.zip", [Pipeline(NESTED, UNEVEN).describe()])
    pipeline = Pipeline.rebuild(*read_archive(tmp_path / "adapter.zip"))
    assert (pipeline.observation_space, pipeline.action_space) == (NESTED, UNEVEN)
    observation = {"a": (-1, np.int8([0, 1])), "m": np.array([2, 0]), "z": np.eye(2) / 2}
    [encoded] = encode_episode(pipeline, [observation])
    assert encoded.dtype == np.float32
    assert encoded.tolist() == [0.5, 0, 0, 0.5, 1, 0, 0, 0, 1, 0, 1, 1, 0, 0]


@pytest.mark.parametrize(
    "pair",
    [(spaces.Text(5), UNIT), (UNIT, spaces.Tuple([UNIT, spaces.Text(5)]))],
)
def test_spaces_that_cannot_be_translated_are_refused(pair):
    with pytest.raises(UsageError, match="Wrap the environment"):
        Pipeline(*pair)


def test_bins_span_the_bounds_and_logged_actions_find_the_nearest():
    actions = pipeline_of(UNIT, UNEVEN, action_bins=3).actions
    assert actions.spec.branches == (9,)
    assert actions.to_env(np.array([0, 1, 5, 8])).tolist() == [[0, -3], [0, -1], [5, 1], [10, 1]]
    assert actions.to_agent(np.float32([[4, 0.9], [-7, -1.2]])).tolist() == [5, 1]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Discrete(2), "Box of floats"),
        (spaces.Box(0, np.inf, (1,)), "finite bounds"),
        (spaces.Box(0, 1, (17,)), "Use fewer"),
    ],
)
def test_bins_that_cannot_be_made_are_refused(space, message):
    with pytest.raises(UsageError, match=message):
        pipeline_of(UNIT, space, action_bins=3)


@pytest.mark.parametrize("channels_first", [False, True])
def test_pixels_come_first_with_stacked_frames_as_channels(channels_first):
    old, new = np.random.default_rng(0).integers(256, size=(2, 8, 9, 3), dtype=np.uint8)
    given = [np.moveaxis(x, -1, 0) if channels_first else x for x in (old, new)]
    space = spaces.Dict(a=UNIT, b=spaces.Box(0, 255, given[0].shape, np.uint8))
    pipeline = pipeline_of(space, spaces.Discrete(2), num_stack_frames=2)
    assert pipeline.spec.images == ((8, 9, 6),)
    episode = [{"a": [0.25], "b": given[0]}, {"a": [0.5], "b": given[1]}]
    encoded = encode_episode(pipeline, episode, mask=[0, 1])[-1]
    image = encoded[: pipeline.spec.numbers.start].reshape(8, 9, 6)
    np.testing.assert_array_equal(image[..., 0::2], old)
    np.testing.assert_array_equal(image[..., 1::2], new)
    assert encoded[pipeline.spec.numbers.start :].tolist() == [0.25, 0.5, 0, 1]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (128,), np.uint8),
        spaces.Box(0, 255, (3, 3), np.uint8),
        spaces.Box(0, 2, (8, 8), np.uint8),
        spaces.Box(0, 255, (8, 8), np.float32),
    ],
)
def test_memory_boards_and_matrices_are_not_images(space):
    assert not Pipeline(space, UNIT).spec.images


def test_a_mask_of_the_wrong_length_is_refused():
    with pytest.raises(UsageError, match=r"has 2 for Discrete\(3\)"):
        encode_episode(Pipeline(UNIT, spaces.Discrete(3)), [[0.0]], mask=[1, 1])
    with pytest.raises(UsageError, match=r"has 2 for Discrete\(3\)"):
        Pipeline(spaces.Dict(action_mask=spaces.MultiBinary(2)), spaces.Discrete(3))


class Smoothing(Stage):
    """A stage with a state on both sides: it shows the last action, and halves each move."""

    state_size = 1

    def __init__(self, features, _):
        self.features = features.append("last_action", [-1], [1])

    def transform_observation(self, xp, inputs, state):
        return inputs._replace(numbers=xp.concatenate([inputs.numbers, state], 1)), state

    def transform_action(self, xp, action, state):
        return (action + state) / 2, action


def test_a_new_stage_acts_alike_in_training_a_policy_a_log_and_an_export(train, monkeypatch):
    monkeypatch.setattr("tfrl.wrappers.pipeline.TimeFeature", Smoothing)
    monkeypatch.setattr("tfrl.datasets.encoding._BLOCK_BYTES", 40)  # which cuts episodes
    run = train("Follow-v0", "td3", time_feature=True, max_timesteps=24)
    seen, action, *_, ended = (field[:, 0] for field in stored_rows(run.directory))
    np.testing.assert_array_equal(seen[1:, -1], np.where(ended[:-1], 0, action[:-1, 0]))

    policy = tfrl.load_policy(run.directory)
    taken = policy.pipeline.actions.to_env(action)
    log = {"observations": seen[:, :-1], "next_observations": seen[:, :-1], "actions": taken}
    data = fit_dataset(tfrl.load_dataset(log | {"timeouts": ended}), policy.pipeline)
    blocks = list(encoded_blocks(data, policy.pipeline))
    assert len(blocks) > 2
    np.testing.assert_allclose(np.concatenate([x.observation for x in blocks]), seen, atol=1e-6)

    export, state = StandalonePolicy(policy.graph, policy.pipeline), tf.zeros([1, 2])
    for observation in seen[:4, :-1]:
        outputs = export(tf.constant(observation[None]), state=state)
        np.testing.assert_allclose(outputs["action"][0], policy(observation), atol=1e-6)
        state = outputs["state"]


def test_a_mismatch_names_the_setting_that_causes_it():
    with pytest.raises(UsageError, match="num_stack_frames=2, and not 1"):
        pipeline_of(UNIT, UNIT, num_stack_frames=2).check_matches(Pipeline(UNIT, UNIT))
