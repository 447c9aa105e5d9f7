"""The built-in agents by name."""

from tfrl.errors import UsageError, did_you_mean
from tfrl.settings import actor_critic, offline, policy_gradient, q_learning
from tfrl.settings.agent import Traits

# The agent with the traits XTraits is the class X, in the module of `tfrl.agents` with its name.
AGENTS: dict[str, type[Traits]] = {
    "algae": actor_critic.AlgaeDICETraits,
    "brisk": actor_critic.BriskTraits,
    "sac": actor_critic.SACTraits,
    "sac_v": actor_critic.SACVTraits,
    "td3": actor_critic.TD3Traits,
    "td7": actor_critic.TD7Traits,
    "ddpg": actor_critic.DDPGTraits,
    "ppo": policy_gradient.PPOTraits,
    "a2c": policy_gradient.A2CTraits,
    "reinforce": policy_gradient.REINFORCETraits,
    "dqn": q_learning.DQNTraits,
    "c51": q_learning.C51Traits,
    "tabular_q": q_learning.TabularQTraits,
    "pdqn": q_learning.PDQNTraits,
    "lenient_dqn": q_learning.LenientDQNTraits,
    "prolonet": policy_gradient.ProLoNetTraits,
    "bc": offline.BCTraits,
    "td3_bc": offline.TD3BCTraits,
    "iql": offline.IQLTraits,
    "cql": offline.CQLTraits,
    "discrete_cql": offline.DiscreteCQLTraits,
    "discrete_iql": offline.DiscreteIQLTraits,
    "rebrac": offline.ReBRACTraits,
}


def import_path(name: str) -> str:
    """Where an agent's class is, as in my_module:MyAgent."""
    if ":" in name:
        return name
    if name not in AGENTS:
        raise UsageError(
            f"Unknown agent {name}.{did_you_mean(name, AGENTS)} "
            f"Choose from {', '.join(AGENTS)}, or name your own as my_module:MyAgent."
        )
    return f"tfrl.agents.{name}:{AGENTS[name].__name__.removesuffix('Traits')}"
