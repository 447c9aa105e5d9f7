import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from tfrl import UsageError
from tfrl.runs.files import read_archive, write_archive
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
    np.testing.assert_allclose(adapter.env_action(np.zeros(2)), [5, -1])
    np.testing.assert_allclose(adapter.env_action(np.full(2, 0.1)), [5.5, -0.8])


@given(st.floats(-1e6, 1e6, width=32), st.floats(0, 1e6, width=32), st.floats(-5, 5))
def test_no_action_leaves_the_bounds(low, extent, action):
    space = spaces.Box(np.float32(low), np.float32(low + extent), (2, 1))
    assert space.contains(Adapter(UNIT, space).env_action(np.float32([action, -action])))


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_an_entry_without_bounds_is_not_scaled(bound):
    adapter = Adapter(UNIT, spaces.Box(np.float32([0, -bound]), np.float32([10, bound])))
    assert adapter.spec.action_kind == "unbounded"
    np.testing.assert_allclose(adapter.env_action(np.float32([3, 3])), [10, 3])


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
    with pytest.raises(UsageError, match="one observation of the space"):
        ObservationEncoder(Adapter(UNEVEN, UNIT))(np.zeros((4, 2)))


@pytest.mark.parametrize(
    "pair",
    [(spaces.Text(5), UNIT), (UNIT, spaces.Box(0, 5, (1,), np.int64)), (UNIT, NESTED)],
)
def test_spaces_that_cannot_be_translated_are_refused(pair):
    with pytest.raises(UsageError, match="Wrap the environment"):
        Adapter(*pair)
