"""What holds for every agent."""

import contextlib
import functools
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.helpers import curves, weights
from tests.toys import Corridor, corridor_log, follow_log, match_log
from tfrl.agents import Spec, Transition
from tfrl.agents.catalogue import AGENTS, find_agent
from tfrl.agents.construction import build_agent
from tfrl.commands.evaluate import score_policy
from tfrl.commands.policy_flags import ScoringConfig
from tfrl.replay import Prioritized
from tfrl.runtime.variables import assign_all, named_variables

SEED = tf.constant([1, 2], tf.int64)
VARIANTS = [
    *((name, {}) for name in AGENTS),
    ("algae", {"discount": 1.0, "use_dqn": False}),
    ("algae", {"bc_weight": 1.0}),
    ("iql", {"deterministic_actor": True, "schedule_timesteps": 90}),
    ("ddpg", {"noise_type": "ou", "layer_norm": True}),
    ("ddpg", {"kind": "discrete", "n_step": 2}),
    ("brisk", {"kind": "discrete"}),
    ("ppo", {"kind": "multi_discrete", "recurrent": True, "sequence_length": 4}),
    ("ppo", {"kind": "discrete", "shared_network": True, "value_clip_range": 0.2}),
    ("dqn", {"n_step": 3, "dueling": True, "tau": 0.1, "target_update_freq": 1}),
    ("c51", {"n_step": 2, "prioritized": True, "optimizer": "centered_rmsprop"}),
    ("td7", {"bc_weight": 0.1, "policy_checkpoints": False}),
    ("pdqn", {"q_network": "split", "noise_type": "ou", "actor_loss": "random_weighted"}),
]
# So that a few updates reach every branch: a last minibatch of one, and a move of the target.
SMALL = {
    "ppo": {"num_epochs": 2, "minibatch_size": 15, "recurrent_size": 4},
    "dqn": {"target_update_freq": 3},
    "c51": {"target_update_freq": 3},
    "td7": {"target_update_freq": 1, "embedding_size": 8},
    "pdqn": {"actor_output_deviation": 0.1},
    "lenient_dqn": {"table_size": 64, "n_step": 2},
    "prolonet": {"random_depth": 1, "max_splits": 1},
}
SPECS = {
    "bounded": Spec(3, 2),
    "discrete": Spec(6, 3, "discrete", (3,), observation_choices=(3,)),
    "multi_discrete": Spec(9, 6, "multi_discrete", (3, 3)),
    "hybrid": Spec(
        6, 3, "hybrid", (3,), parameter_bounds=(((0, np.inf),), ((0, 1),), ((0, 1),) * 2)
    ),
}
TASKS = {
    "bounded": {"env": "Follow-v0"},
    "discrete": {"env": "Match-v0", "env_kwargs": {"mask": "info", "start": -1}},
    "multi_discrete": {"env": "Match-v0", "env_kwargs": {"mask": "dict", "choices": 2}},
    "hybrid": {"env": "Aim-v0"},
}
ONLINE = [name for name in AGENTS if "online" in find_agent(name).modes]
# Of the agents that do both, those that train otherwise offline.
OFFLINE = [name for name in AGENTS if name not in ONLINE or find_agent(name).offline_defaults]
every_variant = pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=str)


def kind_and_settings(name, variant):
    settings = SMALL.get(name, {}) | variant
    if settings.get("recurrent"):
        settings["minibatch_size"] = 12
    return settings.pop("kind", find_agent(name).action_kinds[0]), settings


def make(name, variant, seed=0):
    agent_class, (kind, settings) = find_agent(name), kind_and_settings(name, variant)
    config = agent_class.Config(hidden_sizes=(8,), **settings)
    return build_agent(agent_class, SPECS[kind], config, seed), SPECS[kind]


def batch(agent, spec, size=16, scale=1.0):
    generator = np.random.default_rng(0)
    s, s2, s0 = np.float32(scale * generator.normal(size=(3, size, 3)))
    action = np.float32(generator.choice([-1, 1], (size, 2)))  # exactly on the bounds
    reward, over = np.float32(generator.normal(size=size)), generator.random(size) < 0.2
    extras = {"initial_observation": s0, "next_action": -action, "discount": 0.9 + 0 * reward}
    if hasattr(agent, "config") and isinstance(
        agent.compose_replay(agent.config).sampler, Prioritized
    ):
        extras["importance"] = np.linspace(0.5, 2, size, dtype=np.float32)
    if spec.action_choices:
        legal = np.float32(np.arange(spec.action_size) % 3 > 0)
        s, s2 = (np.c_[x, np.tile(legal, (size, 1))] for x in (s, s2))
        action = generator.integers(1, 3, (size, *spec.action_shape)).astype(spec.action_dtype)
    if agent.reward_per_choice:
        reward, extras["leniency"] = np.c_[reward, -reward], np.full((size, 2), 0.5, np.float32)
    if not agent.on_policy:
        return Transition(s, action, reward, s2, over, over, extras).map(tf.constant)
    action, _, extras = agent.act(tf.constant(s), tf.zeros([size, agent.state_size]), SEED, True)
    extras = {**extras, "next_value": reward, "teacher_action": 0 * action - 1}
    return Transition(s, action, reward, s2, over, over, extras).map(tf.constant)[:, None]


def values(agent):
    return {name: variable.numpy() for name, variable in named_variables(agent).items()}


@every_variant
@pytest.mark.long
def test_compiled_equals_eager_and_every_trainable_variable_moves(name, settings):
    (eager, spec), (compiled, _) = make(name, settings), make(name, settings)
    before, update = values(eager), tf.function(compiled.update)
    for _ in range(4):
        expected, metrics = (
            eager.update(batch(eager, spec), SEED),
            update(batch(compiled, spec), SEED),
        )
    for key, value in expected.items():
        np.testing.assert_allclose(metrics[key], value, atol=1e-4, err_msg=key)
    after = values(compiled)
    for path, variable in named_variables(eager).items():
        np.testing.assert_allclose(after[path], variable, atol=1e-4, err_msg=path)
        # TD7's trials move at an episode's end, and the option of this split critic is illegal.
        idle = "trials" in path or ("q_network" in settings and "critics/0" in path)
        if variable.trainable and not idle:
            assert (before[path] != variable.numpy()).any(), path


@every_variant
def test_no_variable_is_int32_and_one_that_was_stored_so_is_restored(name, settings):
    """TensorFlow keeps int32 variables on the host, where XLA on a GPU cannot reach them."""
    variables = named_variables(make(name, settings)[0])
    assert [path for path, variable in variables.items() if variable.dtype == tf.int32] == []
    counters = {path: each for path, each in variables.items() if each.dtype == tf.int64}
    assign_all(counters, {path: np.full(v.shape, 3, np.int32) for path, v in counters.items()})
    assert all((counter.numpy() == 3).all() for counter in counters.values())


@pytest.mark.parametrize("name", [name for name in AGENTS if name not in ("tabular_q", "prolonet")])
def test_every_adam_gets_the_betas(monkeypatch, name):
    given = set()

    def record(*, beta1, beta2, **_):
        given.add((beta1, beta2))

    monkeypatch.setattr(tf.raw_ops, "ResourceApplyAdam", record)
    optimizer = {"optimizer": "adam"} if name == "a2c" else {}
    agent, spec = make(name, {"adam_betas": (0.5, 0.9)} | optimizer)
    for _ in range(2):  # as some actors learn on every second update
        agent.update(batch(agent, spec), SEED)
    assert given == {(0.5, 0.9)}


@every_variant
def test_no_networks_input_is_guessed_from_its_size(caplog, name, settings):
    kind, settings = kind_and_settings(name, settings)
    spec, agent_class = SPECS[kind], find_agent(name)
    if kind == "bounded" and name != "td7":  # which takes only plain numbers
        spec = Spec(64, 2, images=((8, 8, 1),))
    build_agent(
        agent_class, spec, agent_class.Config(hidden_sizes=(), image_features=2, **settings), 0
    )
    assert not caplog.records


@every_variant
def test_extreme_batches_leave_everything_finite(name, settings):
    agent, spec = make(name, settings)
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


@every_variant
def test_only_exploration_depends_on_the_seed(name, settings):
    agent, spec = make(name, settings)
    observation = tf.reshape(batch(agent, spec, 64, 3.0).observation, [64, -1])
    inputs = observation, tf.zeros([64, agent.state_size])
    always_the_same = name in ("bc", "td3_bc", "rebrac", "discrete_cql")
    always_the_same |= "deterministic_actor" in settings
    for explore in (True, False):
        first, second = (agent.act(*inputs, SEED + i, explore).action.numpy() for i in range(2))
        assert (first != second).any() == (explore and not always_the_same)
        if spec.action_choices:
            assert set((first[:, 0] if spec.parameter_sizes else first).flat) <= {1, 2}  # legal
        elif not agent.on_policy:
            assert abs(first).max() <= 1


@pytest.mark.parametrize("name", [name for name in AGENTS if name != "tabular_q"])
def test_the_seed_decides_the_initial_weights(name):
    first, again, other = (
        next(value[0] for value in values(make(name, {}, seed)[0]).values() if value.ndim == 2)
        for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).all()


@pytest.mark.long
@every_variant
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
    mask = np.ones(3) if policy.adapter.needs_mask else None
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
    questions -= {"probabilities"} if kind == "bounded" else set()
    questions -= {"action's value"} if name in ("ppo", "a2c", "reinforce", "bc") else set()
    return questions - ({"values"} if name == "bc" else set())


def quick_settings(name):
    """Enough to solve a task of one step in a second or two."""
    common = {"hidden_sizes": "32", "eval_interval": 0, "checkpoint_interval": 0, "discount": 0.5}
    if name == "tabular_q":
        return common | {"max_timesteps": 500, "initial_epsilon": 1.0}
    if name == "prolonet":
        return common | {"num_envs": 8, "rollout_length": 20, "max_timesteps": 8_000}
    if find_agent(name).on_policy:
        rollouts = {"num_envs": 8, "rollout_length": 8, "max_timesteps": 8_000}
        schedule = {"learning_rate": 0.02, "lr_schedule": "linear", "optimizer": "adam"}
        return common | rollouts | schedule | ({"num_epochs": 2} if name == "ppo" else {})
    common |= {"sample_batch_size": 64, "replay_capacity": 2_000, "num_random_actions": 500}
    if name == "lenient_dqn":
        return common | {"max_timesteps": 2_000, "learning_rate": 1e-2, "n_step": 1}
    if name == "td7":
        common |= {"embedding_size": 16, "target_update_freq": 25, "policy_checkpoints": False}
    if name in ("dqn", "c51"):
        return common | {"max_timesteps": 600, "learning_rate": 3e-3, "target_update_freq": 50}
    return common | {"max_timesteps": 1_500, "actor_lr": 3e-3, "critic_lr": 1e-2}


def taking(kind):
    return [name for name in ONLINE if kind in find_agent(name).action_kinds]


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "discrete") for name in taking("discrete")),
        ("a2c", "multi_discrete"),
        ("lenient_dqn", "multi_discrete"),
    ],
)
def test_finds_the_best_choice_and_takes_no_illegal_one(train, name, kind):
    run = train(agent=name, **TASKS[kind], **quick_settings(name))
    assert run.summary["last_score"] == 10
    if kind == "discrete":
        policy = tfrl.load_policy(run.directory)
        assert [policy(shown, action_mask=np.ones(3)) for shown in range(3)] == [-1, 0, 1]
        assert policy(0, action_mask=[False, False, True]) == 1


@pytest.mark.long
@pytest.mark.parametrize("name", taking("bounded"))
def test_finds_a_known_optimum(train, name):
    entropy = {"temperature": 0.01} if name in ("sac", "sac_v") else {}
    run = train(
        agent=name,
        **quick_settings(name),
        **(entropy | ({"temperature_lr": 0.05} if name == "algae" else {})),
    )
    policy = tfrl.load_policy(run.directory)
    observations = np.float32([[-0.8], [0.0], [0.8]])
    np.testing.assert_allclose([policy(o) for o in observations], observations / 2, atol=0.15)


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in OFFLINE if "discrete" not in name])
def test_offline_agents_improve_on_a_biased_log_and_cloning_copies_it(train_offline, name):
    rates = {"actor_lr": 3e-3} | ({} if name == "bc" else {"critic_lr": 1e-2})
    own = {
        "iql": {"advantage_scale": 30},
        "cql": {"conservative_weight": 0.01, "temperature_lr": 0.05, "num_action_samples": 2},
        "algae": {"temperature_lr": 0.05, "bc_weight": 0.4},
        "td7": {"embedding_size": 32},
    }
    run = train_offline(
        follow_log(2_000, bias=0.3, noise=0.3),
        name,
        hidden_sizes="32",
        sample_batch_size=64,
        max_timesteps=1_000,
        eval_interval=0,
        checkpoint_interval=0,
        discount=0.5,
        **rates,
        **own.get(name, {}),
    )
    policy = tfrl.load_policy(run.directory)
    observations = np.float32([[-0.8], [0.0], [0.8]])
    expected = observations / 2 + (0.3 if name == "bc" else 0)
    np.testing.assert_allclose([policy(o) for o in observations], expected, atol=0.15)


def corridor_settings(name):
    """Targets that move quickly, so that a few hundred updates reach the first room."""
    common = {"hidden_sizes": "32", "discount": 0.9, "eval_interval": 0, "checkpoint_interval": 0}
    common |= {"log_interval": 0}
    if name == "tabular_q":
        return common | {"max_timesteps": 400, "initial_epsilon": 1.0}
    if find_agent(name).on_policy:
        common |= {"num_envs": 16, "rollout_length": 6, "max_timesteps": 8_000}
        return (
            common
            | {"learning_rate": 0.01, "entropy_weight": 0.05}
            | {
                "ppo": {"num_epochs": 1, "minibatch_size": 96},
                "a2c": {"optimizer": "adam"},
                "prolonet": {"max_splits": 0, "minibatch_size": 96, "learning_rate": 0.03},
            }.get(name, {})
        )
    common |= {"sample_batch_size": 64, "max_timesteps": 400, "tau": 0.2}
    if name in ("dqn", "c51", "lenient_dqn"):
        return common | {"learning_rate": 0.01, "target_update_freq": 1, "n_step": 1}
    if name == "discrete_cql":
        return common | {"critic_lr": 1e-2}
    own = {
        "discrete_iql": {"actor_lr": 1e-2},
        "sac": {"temperature": 0.01},
        "sac_v": {"temperature": 0.01},
        "algae": {"temperature_lr": 0.05},
        "iql": {"advantage_scale": 10},
        "td7": {
            "embedding_size": 16,
            "target_update_freq": 10,
            "tau": 1,
            "policy_checkpoints": False,
        },
        "cql": {"conservative_weight": 0.01, "temperature_lr": 0.05, "num_action_samples": 2},
    }
    return common | {"actor_lr": 1e-3, "critic_lr": 1e-2} | own.get(name, {})


def marking_long(names, *slow):
    return [pytest.param(name, marks=[pytest.mark.long] * (name in slow)) for name in names]


@pytest.mark.long
@pytest.mark.parametrize("name", marking_long(ONLINE, "td7", "pdqn", "prolonet"))
def test_forgoes_a_reward_now_for_more_beyond_the_time_limit(train, name):
    kind, settings = find_agent(name).action_kinds[0], corridor_settings(name)
    if not find_agent(name).on_policy:
        settings |= {"num_envs": 4, "num_updates_per_env_step": 0.25, "update_interval": 4}
        settings |= {"max_timesteps": 1_600, "num_random_actions": 1_000, "replay_capacity": 1_600}
    run = train("Corridor-v0", name, env_kwargs={"kind": kind}, **settings)
    policy = tfrl.load_policy(run.directory)
    chances = [Corridor(kind).chance(policy(room)) for room in range(3)]
    assert min(chances) > 0.65


@pytest.mark.parametrize(
    "name", marking_long([name for name in OFFLINE if name != "bc"], "algae", "td7", "rebrac")
)
@pytest.mark.long
def test_learns_the_same_from_a_random_log(train_offline, name):
    settings = corridor_settings(name)
    if name == "algae":
        # No step leads to the first room, so its gradient is tiny, and any cloning outweighs it.
        settings |= {"bc_weight": 0, "max_timesteps": 1_000}
    kind = find_agent(name).action_kinds[0]
    run = train_offline(corridor_log(2_000, kind), name, **settings)
    policy = tfrl.load_policy(run.directory)
    chances = [Corridor(kind).chance(policy(room)) for room in np.eye(3)]
    assert min(chances) > 0.65


@pytest.mark.parametrize("terminates", [True, False])
def test_the_corridor_exposes_an_agent_that_confuses_the_two_ends(train, terminates):
    class Confused(Corridor):
        def step(self, action):
            room, reward, *ends, info = super().step(action)
            return room, reward, any(ends) and terminates, any(ends) and not terminates, info

    run = train(Confused, "tabular_q", **corridor_settings("tabular_q"))
    assert tfrl.load_policy(run.directory)(2) == 0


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
