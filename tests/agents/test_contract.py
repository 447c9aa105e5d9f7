"""What holds for every agent."""

import contextlib
import functools
import shutil
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.agents.cases import (
    ONLINE,
    SEED,
    TASKS,
    VARIANTS,
    batch,
    kind_and_settings,
    make,
    taking,
    values,
)
from tests.helpers import bounded, curves, run_python, weights
from tests.toys import match_log
from tfrl.agents import Agent, Spec
from tfrl.agents.catalogue import AGENTS, find_agent
from tfrl.agents.construction import build_agent
from tfrl.commands.evaluate import score_policy
from tfrl.commands.policy_flags import ScoringConfig
from tfrl.networks import Adam
from tfrl.runtime.variables import assign_all, named_variables, reachable

BETAS = (0.5, 0.9)
# These differ from another variant only in their mathematics, which a resume does not see.
RESUME_ALIKE = [
    ("algae", {"discount": 1.0, "use_dqn": False}),
    ("iql", {"deterministic_actor": True, "schedule_timesteps": 90}),
    ("ppo", {"kind": "discrete", "shared_network": True, "value_clip_range": 0.2}),
]


class Built(NamedTuple):
    name: str
    settings: dict
    agent: Agent
    spec: Spec
    initial: dict


@pytest.fixture(scope="module", params=VARIANTS, ids=lambda variant: "{}-{}".format(*variant))
def built_once(request):
    name, settings = request.param
    defaults = vars(find_agent(name).Config()) | settings
    if "adam_betas" in defaults and defaults.get("optimizer", "adam") == "adam":
        settings = settings | {"adam_betas": BETAS}
    agent, spec = make(name, settings)
    return Built(name, settings, agent, spec, values(agent))


@pytest.fixture
def built(built_once):
    """Each variant with its initial values, as building one takes longer than most tests."""
    assign_all(named_variables(built_once.agent), built_once.initial)
    return built_once


@pytest.mark.long
def test_compiled_equals_eager_and_every_trainable_variable_moves(built):
    _, settings, agent, spec, before = built

    def outcome(update):
        assign_all(named_variables(agent), before)
        metrics = [update(batch(agent, spec), SEED) for _ in range(4)]
        return metrics[-1] | values(agent)

    eager, compiled = outcome(agent.update), outcome(tf.function(agent.update))
    for key, value in eager.items():
        np.testing.assert_allclose(compiled[key], value, atol=1e-4, err_msg=key)
    for path, variable in named_variables(agent).items():
        # TD7's trials move at an episode's end, and the action of this split critic is illegal.
        idle = "trials" in path or ("q_network" in settings and "critics/0" in path)
        idle |= "coupling" in path and len(spec.action_choices) == 1
        if variable.trainable and not idle:
            assert (before[path] != eager[path]).any(), path


def test_every_agents_settings_are_read_without_tensorflow(tmp_path):
    script = (
        "import sys; from tfrl.agents.catalogue import AGENTS, find_agent; "
        "[find_agent(name).Config() for name in AGENTS]; print('tensorflow' in sys.modules)"
    )
    assert run_python("-c", script, cwd=tmp_path) == ("False\n", "")


def test_no_variable_is_int32_and_one_that_was_stored_so_is_restored(built):
    """TensorFlow keeps int32 variables on the host, where XLA on a GPU cannot reach them."""
    variables = named_variables(built.agent)
    assert [path for path, variable in variables.items() if variable.dtype == tf.int32] == []
    counters = {path: each for path, each in variables.items() if each.dtype == tf.int64}
    assign_all(counters, {path: np.full(v.shape, 3, np.int32) for path, v in counters.items()})
    assert all((counter.numpy() == 3).all() for counter in counters.values())


def test_every_adam_gets_the_betas(built):
    given = {adam._betas for adam in reachable(built.agent, Adam).values()}
    assert given == ({BETAS} if "adam_betas" in built.settings else set()), "Use config.adam."


def test_the_same_seed_gives_the_same_initial_weights(built_once):
    if built_once.settings.keys() <= {"adam_betas"}:
        np.testing.assert_equal(values(make(built_once.name, {})[0]), built_once.initial)


@pytest.mark.parametrize("name", ["td3", "ppo", "pdqn", "prolonet"])
def test_another_seed_gives_other_initial_weights(name):
    first, other = (
        next(value[0] for value in values(make(name, {}, seed)[0]).values() if value.ndim == 2)
        for seed in (1, 2)
    )
    assert (first != other).all()


@pytest.mark.parametrize(
    "name", [n for n in AGENTS if find_agent(n).action_kinds[0] == "bounded" and n != "td7"]
)
def test_each_network_says_whether_it_observes(name):
    """It must where there are images or an action mask. The other agents are built with masks."""
    agent_class = find_agent(name)
    config = agent_class.Config(hidden_sizes=(), image_features=2)
    build_agent(agent_class, Spec(64, bounded(2), images=((8, 8, 1),)), config, 0)


def test_extreme_batches_leave_everything_finite(built):
    _, settings, agent, spec, _ = built
    for size, scale, paid in [
        (16, 1e6, 1),
        (16, 1e6, 1),
        (settings.get("sequence_length", 1), 1, 1),
        (16, 1, 0),
    ]:
        rows = batch(agent, spec, size, scale)
        rows = rows.replace(reward=paid * rows.reward)
        assert all(np.isfinite(value).all() for value in agent.update(rows, SEED).values())
    assert all(np.isfinite(value).all() for value in values(agent).values())


def test_only_exploration_depends_on_the_seed(built):
    name, settings, agent, spec, _ = built
    observation = tf.reshape(batch(agent, spec, 64, 3.0).observation, [64, -1])
    inputs = observation, tf.zeros([64, agent.state_size])
    always_the_same = name in ("bc", "td3_bc", "rebrac", "discrete_cql")
    always_the_same |= "deterministic_actor" in settings
    for explore in (True, False):
        first, second = (agent.act(*inputs, SEED + i, explore).action.numpy() for i in range(2))
        assert (first != second).any() == (explore and not always_the_same)
        if spec.action_choices:
            assert set((first[:, 0] if spec.parameter_sizes else first).flat) <= {
                1,
                2,
            }  # legal
        elif not agent.on_policy:
            assert abs(first).max() <= 1


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "settings"), [each for each in VARIANTS if each not in RESUME_ALIKE], ids=str
)
def test_a_resumed_or_split_run_has_the_same_bits_and_its_saved_policy_the_same_answers(
    train, train_offline, tmp_path, name, settings
):
    kind, settings = kind_and_settings(name, settings)
    if name not in ONLINE and kind == "discrete":
        np.savez(tmp_path / "match.npz", **match_log(start=0))
        train = functools.partial(train_offline, tmp_path / "match.npz", env_name="Match-v0")
    elif name not in ONLINE or "bc_weight" in settings:
        train = functools.partial(train_offline, env_name="Follow-v0")
    else:
        train = functools.partial(train, **TASKS[kind])
    if name == "lenient_dqn":
        settings = settings | {"num_envs": 2, "update_interval": 4, "num_updates_per_env_step": 0.5}

    def copy_as_if_killed(record):
        if record["step"] == 60:  # past the checkpoint of step 50
            shutil.copytree(tmp_path / "runs/whole", tmp_path / "runs/broken")

    whole = train(agent=name, run_name="whole", callbacks=[copy_as_if_killed], **settings)
    scores = score_policy(ScoringConfig(run_dir=str(whole.directory)))
    assert scores["mean_return"] == pytest.approx(whole.summary["last_score"], rel=1e-6)

    with train(agent=name, run_name="broken", live=True, **settings) as trainer:
        assert 50 <= trainer.step < 60
        for steps in (1, 10, 0, 2, 5, None):
            trainer.learn(steps)
            trainer.evaluate(1)
            live = answers(trainer.policy)
    assert curves(trainer.directory) == curves(whole.directory)
    assert weights(trainer.directory) == weights(whole.directory)
    loaded = answers(tfrl.load_policy(whole.directory))
    assert live.keys() == loaded.keys() == offered_by(name, kind)
    for question, answer in live.items():
        np.testing.assert_allclose(answer, loaded[question], rtol=1e-4, atol=1e-5, err_msg=question)


def answers(policy):
    """Flat, by question, for those that the policy can answer."""
    policy.observation_space.seed(0)
    seen, found = policy.observation_space.sample(), {}
    if isinstance(seen, dict):
        seen["action_mask"][:] = 1
    mask = np.ones(3) if policy.pipeline.needs_mask else None
    for question, ask in {
        "sample": lambda: policy.sample(seen, seed=1, action_mask=mask),
        "probabilities": lambda: policy.probabilities(seen, mask),
        "values": lambda: policy.values(seen, action_mask=mask),
        "action's value": lambda: policy.values(seen, policy(seen, mask)),
    }.items():
        policy.reset()
        with contextlib.suppress(tfrl.UsageError):
            found[question] = np.hstack([np.ravel(part) for part in tf.nest.flatten(ask())])
    return found


def offered_by(name, kind):
    questions = {"sample", "probabilities", "values", "action's value"}
    chooses = name == "brisk" and kind != "discrete"  # in passes, with no closed form
    questions -= {"probabilities"} if kind == "bounded" or chooses else set()
    questions -= {"action's value"} if name in ("ppo", "a2c", "reinforce", "bc") else set()
    return questions - ({"values"} if name == "bc" else set())


@pytest.mark.parametrize(
    ("name", "env", "message"),
    [
        *(
            (n, "CartPole-v1", r"Discrete\(2\).*fit it: .*dqn")
            for n in ONLINE
            if n not in taking("discrete")
        ),
        *(
            (n, "Follow-v0", "action_bins.*fit it: .*sac")
            for n in taking("discrete")
            if n not in taking("bounded")
        ),
        ("tabular_q", "CartPole-v1", "needs observations made of Discrete"),
    ],
)
def test_a_space_that_does_not_fit_is_refused_before_the_first_step(
    train, tmp_path, name, env, message
):
    with pytest.raises(tfrl.UsageError, match=message):
        train(env, name)
    assert not (tmp_path / "runs").exists()
