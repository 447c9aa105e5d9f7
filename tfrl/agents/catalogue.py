"""The built-in agents by name, and finding an agent's class. Neither imports TensorFlow."""

import dataclasses
import inspect
import pkgutil

from tfrl.agents.base import Agent
from tfrl.agents.configs import AgentConfig
from tfrl.errors import UsageError, did_you_mean
from tfrl.types import ModeName, Spec

AGENTS = {
    "algae": "tfrl.agents.algae:AlgaeDICE",
    "brisk": "tfrl.agents.brisk:Brisk",
    "sac": "tfrl.agents.sac:SAC",
    "sac_v": "tfrl.agents.sac_v:SACV",
    "td3": "tfrl.agents.td3:TD3",
    "td7": "tfrl.agents.td7:TD7",
    "ddpg": "tfrl.agents.ddpg:DDPG",
    "ppo": "tfrl.agents.ppo:PPO",
    "a2c": "tfrl.agents.a2c:A2C",
    "reinforce": "tfrl.agents.reinforce:REINFORCE",
    "dqn": "tfrl.agents.dqn:DQN",
    "c51": "tfrl.agents.c51:C51",
    "tabular_q": "tfrl.agents.tabular_q:TabularQ",
    "pdqn": "tfrl.agents.pdqn:PDQN",
    "lenient_dqn": "tfrl.agents.lenient_dqn:LenientDQN",
    "prolonet": "tfrl.agents.prolonet.agent:ProLoNet",
    "bc": "tfrl.agents.bc:BC",
    "td3_bc": "tfrl.agents.td3_bc:TD3BC",
    "iql": "tfrl.agents.iql:IQL",
    "cql": "tfrl.agents.cql:CQL",
    "discrete_cql": "tfrl.agents.discrete_cql:DiscreteCQL",
    "discrete_iql": "tfrl.agents.discrete_iql:DiscreteIQL",
    "rebrac": "tfrl.agents.rebrac:ReBRAC",
}


def find_agent(agent: str | type[Agent]) -> type[Agent]:
    """The class for a built-in agent's name, for `my_module:MyAgent`, or the class itself."""
    found: object = agent
    if isinstance(agent, str):
        if ":" not in agent and agent not in AGENTS:
            raise UsageError(
                f"Unknown agent {agent}.{did_you_mean(agent, AGENTS)} "
                f"Choose from {', '.join(AGENTS)}, or name a custom one as my_module:MyAgent."
            )
        try:
            found = pkgutil.resolve_name(AGENTS.get(agent, agent))
        except (ImportError, AttributeError, ValueError) as error:
            raise UsageError(f"Cannot import the agent {agent}: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise UsageError(f"{agent} is not a subclass of tfrl.agents.Agent.")
    if inspect.isabstract(found):
        raise UsageError(f"{agent} must define {', '.join(sorted(found.__abstractmethods__))}.")
    # The decorator removes the fields from a class's attributes.
    undecorated = any(isinstance(value, dataclasses.Field) for value in vars(found.Config).values())
    if undecorated or not issubclass(found.Config, AgentConfig):
        raise UsageError(
            f"{found.__name__}.Config must extend tfrl.agents.AgentConfig, under "
            "@dataclasses.dataclass(frozen=True, kw_only=True)."
        )
    return found


def check_agent_fits(
    agent_class: type[Agent], name: str, spec: Spec, action_space: object, mode: ModeName
) -> None:
    """Refuses a kind of action that the agent cannot produce, and names the agents that can."""
    kind = spec.action_kind
    if kind in agent_class.action_kinds:
        return
    others = {other: find_agent(other) for other in AGENTS}
    fitting = [
        n for n, other in others.items() if kind in other.action_kinds and mode in other.modes
    ]
    cure = " Give every action finite bounds." if kind == "unbounded" else ""
    if kind == "bounded" and "discrete" in agent_class.action_kinds:
        cure = " Make it discrete with action_bins."
    if kind == "discrete" and mode == "offline":
        cure = " If logged actions are quantities, declare action_low and action_high."
    raise UsageError(
        f"{name} cannot act in the {kind} action space {action_space}.{cure} Agents that fit it: "
        f"{', '.join(fitting) or 'none built in; a custom agent can, through action_kinds'}."
    )
