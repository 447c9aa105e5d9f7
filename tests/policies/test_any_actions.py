"""Whatever gives or takes an action keeps exactly the declared structure and types."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.policies.test_exporting import FORMATS, exported
from tests.toys import Counter
from tfrl.commands.collect import record
from tfrl.commands.policy_flags import RecordingConfig
from tfrl.policies.export.standalone import output_names
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.spaces import leaf_at, leaves, nest_like, unstack

BOX, TWO = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)
NUMBERS = {
    "orders": spaces.Box(0, np.int16([100, 90, 80]), dtype=np.int16),
    "level": spaces.Box(0, 9, (2, 2), np.uint8),
    "count": spaces.Box(-3, 3, (), np.int64),
    "dose": spaces.Box(-0.1, 0.1, (4,), np.float64),  # whose bounds float32 rounds outwards
    "gain": spaces.Box(2, 3, ()),
}
CHOICES = {
    "gear": spaces.Discrete(3, start=-1),
    "lanes": spaces.MultiDiscrete([[2, 3], [4, 2]], np.uint8, start=[[0, 5], [1, 1]]),
    "Pumps [on]": spaces.MultiBinary([2, 3]),
    "state": spaces.MultiDiscrete([3, 2], start=[-2, 7]),
}
SPACES = {
    "dict": spaces.Dict([*NUMBERS.items(), *CHOICES.items()]),
    "tuple": spaces.Tuple([spaces.Dict(**CHOICES), spaces.Tuple(NUMBERS.values())]),
    "hybrid": spaces.Tuple([spaces.Discrete(2, start=1), NUMBERS["orders"], NUMBERS["dose"]]),
    "integers": NUMBERS["orders"],
    "whole types": spaces.Dict(
        byte=spaces.Box(0, 255, (2,), np.uint8),
        flag=spaces.Box(0, 1, (2,), bool),
        half=spaces.Box(0, 1, (2,), np.float16),
        small=spaces.Discrete(3, dtype=np.int8),
        vast=spaces.Box(-np.inf, np.inf, (1,), np.int64),
    ),
}
# Far from zero, so that an untrained policy reaches the bounds.
OBSERVATIONS = np.float32([[0], [-1e6], [1e6]])


def assert_declared(space, action):
    assert space.contains(action)
    assert tf.nest.map_structure(np.shape, action) == nest_like(
        space, (leaf.shape for _, leaf in leaves(space))
    )
    for path, leaf in leaves(space):
        assert isinstance(leaf, spaces.Discrete) or leaf_at(action, path).dtype == leaf.dtype


class Strict(gymnasium.Env):
    def __init__(self, name):
        self.action_space, self.name = SPACES[name], list(SPACES).index(name)
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        return np.float32([self.name]), {}

    def step(self, action):
        assert_declared(self.action_space, action)
        return np.float32([self.name]), 0.0, True, False, {}


def rule(observation):
    """Answers in Python's lists and numbers, as a user would."""
    space = list(SPACES.values())[int(observation[0])]
    lowest = (getattr(leaf, "start", np.zeros(leaf.shape)) for _, leaf in leaves(space))
    return nest_like(space, (np.asarray(part).tolist() for part in lowest))


@pytest.fixture(
    scope="module",
    params=["dict", *(pytest.param(name, marks=pytest.mark.long) for name in list(SPACES)[1:])],
)
def run(request, tmp_path_factory):
    return tfrl.train_online(
        f"{__name__}:Strict",
        env_kwargs={"name": request.param},
        agent="ppo",
        teacher=rule,
        baselines=["random", rule],
        save_dir=tmp_path_factory.mktemp("runs"),
        **{"hidden_sizes": "8", "activation": "relu", "normalize_observations": False},
        **{"num_envs": 2, "rollout_length": 4, "num_epochs": 1, "max_timesteps": 16},
        **{"eval_episodes": 2, "seed": 0, "xla": False},
    )


def test_the_environment_rules_and_a_loaded_policy_keep_the_space(run):
    policy = tfrl.load_policy(run.directory)
    space = policy.action_space
    assert space in SPACES.values()
    assert len(run.summary["baselines"]) == 2
    for action in *unstack(space, policy.batch(OBSERVATIONS)), policy([0]), policy.sample([0]):
        assert_declared(space, action)
    assert np.isfinite(policy.values([0]))
    with pytest.raises(tfrl.UsageError, match="values only states"):
        policy.values([0], policy([0]))


def test_queries_go_by_branch_and_collect_refuses_a_nest(run, tmp_path):
    policy = tfrl.load_policy(run.directory)
    space, spec = policy.action_space, policy.pipeline.spec
    recording = RecordingConfig(run_dir=str(run.directory), output=f"{tmp_path}/a.h5", num_steps=3)
    if isinstance(space, spaces.Box):
        assert len(tfrl.load_dataset(record(recording))) == 3
        return
    with pytest.raises(tfrl.UsageError, match="no place for actions"):
        record(recording)
    each = policy.probabilities([0])
    each = [each] if spec.action_kind == "hybrid" else each
    assert tuple(map(len, each)) == spec.action_choices
    np.testing.assert_allclose([*map(sum, each)], 1, atol=1e-6)
    fractions = tf.nest.map_structure(lambda part: np.add(part, 0.5), policy([0]))
    with pytest.raises(tfrl.UsageError, match="is not an action"):
        policy.values([0], fractions)


@pytest.mark.parametrize("form", FORMATS)
def test_an_export_keeps_the_space(run, form, tmp_path):
    policy, (play, _) = tfrl.load_policy(run.directory), exported(run, form, tmp_path / "policy")
    space, expected = policy.action_space, policy.batch(OBSERVATIONS)
    outputs = play(observations=np.r_[OBSERVATIONS, np.float32([[np.nan]])])
    tells = "byte" in outputs  # whose every value is an action
    assert np.array(outputs.get("valid", [])).tolist() == [True, True, True, False] * tells
    for name, (path, leaf) in zip(output_names(policy.pipeline), leaves(space), strict=True):
        *rows, invalid = map(np.asarray, np.array(outputs[name]))
        assert all(map(leaf.contains, rows))
        assert tells or not leaf.contains(invalid)
        assert invalid.dtype == leaf.dtype or leaf.dtype in (np.float64, np.int64)
        assert (invalid.dtype.kind == "f") == (leaf.dtype.kind == "f")
        np.testing.assert_allclose(np.float64(rows), leaf_at(expected, path), 1e-3, 1e-6)
    if form == "saved_model" and not policy.pipeline.spec.parameter_sizes:
        called = tf.saved_model.load(str(tmp_path / "policy"))(OBSERVATIONS)
        called = tf.nest.map_structure(np.array, called["action"] if tells else called)
        tf.nest.assert_same_structure(called, expected)
        assert all(map(space.contains, unstack(space, called)))


@pytest.mark.long
def test_a_saved_model_gives_the_nest_beside_its_state_and_keys_as_text(train, tmp_path):
    space = spaces.Dict({1: BOX, 2: TWO})
    run = train(lambda: Counter(action_space=space), "a2c", max_timesteps=1, num_stack_frames=2)
    exported(run, "saved_model", tmp_path / "policy")
    serve = (model := tf.saved_model.load(str(tmp_path / "policy"))).signatures["serving_default"]
    specs = serve.structured_input_signature[1]
    outputs = model(**{name: tf.zeros([1, *spec.shape[1:]]) for name, spec in specs.items()})
    assert (sorted(outputs), sorted(outputs["action"])) == (["action", "state"], ["1", "2"])


@pytest.mark.parametrize(
    ("observations", "actions", "names"),
    [
        (BOX, spaces.Dict(z=TWO, a=spaces.Dict(b=BOX), state=BOX), ["z", "a/b", "state_"]),
        (BOX, spaces.Tuple([BOX, spaces.Dict(a=TWO)]), ["action_0", "action_1/a"]),
        (BOX, spaces.Tuple([TWO, BOX, BOX]), ["action", "parameters_0", "parameters_1"]),
        (spaces.Dict(a=BOX, b=BOX), spaces.Dict(a=TWO, b=TWO), ["action_0", "action_1"]),
    ],
)
def test_outputs_go_by_their_keys_except_a_teams_and_parameters(observations, actions, names):
    assert output_names(Pipeline(observations, actions)) == names


@pytest.mark.parametrize(
    "wrong", [{"level": np.full((2, 2), np.nan)}, {"lanes": [[256, 5], [1, 1]]}]
)
def test_a_teachers_number_that_its_type_would_change_is_refused(train, wrong):
    with pytest.raises(tfrl.UsageError, match="The teacher gave"):
        train(lambda: Strict("dict"), "a2c", teacher=lambda seen: rule(seen) | wrong)
