import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from tfrl import UsageError
from tfrl.files import read_archive, write_archive
from tfrl.wrappers.adapter import Adapter, ObservationEncoder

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
    adapter = Adapter(UNIT, UNEVEN)
    np.testing.assert_allclose(adapter.actions.to_env(np.zeros(2)), [5, -1])
    np.testing.assert_allclose(adapter.actions.to_env(np.full(2, 0.1)), [5.5, -0.8])


@given(st.floats(-1e6, 1e6, width=32), st.floats(0, 1e6, width=32), st.floats(-5, 5))
def test_no_action_leaves_the_bounds(low, extent, action):
    space = spaces.Box(np.float32(low), np.float32(low + extent), (2, 1))
    assert space.contains(Adapter(UNIT, space).actions.to_env(np.float32([action, -action])))


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_an_entry_without_bounds_is_not_scaled(bound):
    adapter = Adapter(UNIT, spaces.Box(np.float32([0, -bound]), np.float32([10, bound])))
    assert adapter.spec.action_kind == "unbounded"
    np.testing.assert_allclose(adapter.actions.to_env(np.float32([3, 3])), [10, 3])


def test_frames_stack_oldest_first_and_time_comes_last():
    encode = ObservationEncoder(Adapter(UNIT, UNIT, num_stack_frames=3, time_feature_limit=4))
    encoded = [encode(np.float32([value])).tolist() for value in (1, 2, 3, 4)]
    assert encoded == [[1, 1, 1, 0], [1, 1, 2, 0.25], [1, 2, 3, 0.5], [2, 3, 4, 0.75]]


def test_a_stored_adapter_flattens_nested_observations_the_same(tmp_path):
    write_archive(tmp_path / "adapter.zip", [Adapter(NESTED, UNEVEN).describe()])
    adapter = Adapter.rebuild(*read_archive(tmp_path / "adapter.zip"))
    assert (adapter.observation_space, adapter.action_space) == (NESTED, UNEVEN)
    observation = {"a": (-1, np.int8([0, 1])), "m": np.array([2, 0]), "z": np.eye(2) / 2}
    encoded = ObservationEncoder(adapter)(observation)
    assert encoded.dtype == np.float32
    assert encoded.tolist() == [0.5, 0, 0, 0.5, 1, 0, 0, 0, 1, 0, 1, 1, 0, 0]


def test_an_observation_of_another_shape_is_refused():
    with pytest.raises(UsageError, match=r"has the shape \(4, 2\)"):
        ObservationEncoder(Adapter(UNEVEN, UNIT))(np.zeros((4, 2)))


@pytest.mark.parametrize(
    "pair",
    [(spaces.Text(5), UNIT), (UNIT, spaces.Box(0, 5, (1,), np.int64)), (UNIT, NESTED)],
)
def test_spaces_that_cannot_be_translated_are_refused(pair):
    with pytest.raises(UsageError, match="Wrap the environment"):
        Adapter(*pair)


def test_bins_span_the_bounds_and_logged_actions_find_the_nearest():
    actions = Adapter(UNIT, UNEVEN, action_bins=3).actions
    assert actions.size == 9
    assert [actions.to_env(i).tolist() for i in (0, 1, 5, 8)] == [[0, -3], [0, -1], [5, 1], [10, 1]]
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
        Adapter(UNIT, space, action_bins=3)


@pytest.mark.parametrize("channels_first", [False, True])
def test_pixels_come_first_with_stacked_frames_as_channels(channels_first):
    old, new = np.random.default_rng(0).integers(256, size=(2, 8, 9, 3), dtype=np.uint8)
    given = [np.moveaxis(x, -1, 0) if channels_first else x for x in (old, new)]
    space = spaces.Dict(a=UNIT, b=spaces.Box(0, 255, given[0].shape, np.uint8))
    adapter = Adapter(space, spaces.Discrete(2), num_stack_frames=2)
    assert adapter.spec.images == ((8, 9, 6),)
    encode = ObservationEncoder(adapter)
    encode({"a": [0.25], "b": given[0]})
    encoded = encode({"a": [0.5], "b": given[1]}, action_mask=[0, 1])
    image = encoded[: adapter.spec.numbers.start].reshape(8, 9, 6)
    np.testing.assert_array_equal(image[..., 0::2], old)
    np.testing.assert_array_equal(image[..., 1::2], new)
    assert encoded[adapter.spec.numbers.start :].tolist() == [0.25, 0.5, 0, 1]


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
    assert not Adapter(space, UNIT).spec.images


def test_a_mask_of_the_wrong_length_is_refused():
    with pytest.raises(UsageError, match=r"has 2 for Discrete\(3\)"):
        ObservationEncoder(Adapter(UNIT, spaces.Discrete(3)))([0.0], action_mask=[1, 1])
    with pytest.raises(UsageError, match=r"has 2 for Discrete\(3\)"):
        Adapter(spaces.Dict(action_mask=spaces.MultiBinary(2)), spaces.Discrete(3))
