"""The agents, variants, tasks and batches that tests of every agent go through."""

import numpy as np
import tensorflow as tf

from tests.helpers import bounded, discrete
from tfrl.agents import Spec, Transition
from tfrl.agents.catalogue import AGENTS, find_agent
from tfrl.agents.construction import build_agent
from tfrl.replay import Prioritized
from tfrl.runtime.variables import named_variables
from tfrl.types import ActionSpec

SEED = tf.constant([1, 2], tf.int64)
VARIANTS = [
    *((name, {}) for name in AGENTS),
    ("algae", {"discount": 1.0, "use_dqn": False}),
    ("algae", {"bc_weight": 1.0}),
    ("iql", {"deterministic_actor": True, "schedule_timesteps": 90}),
    ("ddpg", {"noise_type": "ou", "layer_norm": True}),
    ("ddpg", {"kind": "discrete", "n_step": 2}),
    *(("brisk", {"kind": kind}) for kind in ("discrete", "multi_discrete", "hybrid")),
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
    "bounded": Spec(3, bounded(2)),
    "discrete": Spec(6, discrete(3), observation_choices=(3,)),
    "multi_discrete": Spec(9, ActionSpec((3, 3))),
    "hybrid": Spec(6, ActionSpec((3,), ((0, np.inf), *[(0, 1)] * 3), parameter_sizes=(1, 1, 2))),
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


def kind_and_settings(name, variant):
    settings = SMALL.get(name, {}) | variant
    if settings.get("recurrent"):
        settings["minibatch_size"] = 12
    return settings.pop("kind", find_agent(name).action_kinds[0]), settings


def make(name, variant, seed=0):
    agent_class, (kind, settings) = find_agent(name), kind_and_settings(name, variant)
    config = agent_class.Config(hidden_sizes=(8,), **settings)
    spec = SPECS[kind]
    if (name, kind) == ("brisk", "hybrid"):  # which needs bounds
        spec = Spec(6, ActionSpec((3,), ((0, 1),) * 4, parameter_sizes=(1, 1, 2)))
    return build_agent(agent_class, spec, config, seed), spec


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
