"""P-DQN (Xiong et al. 2018), by default multi-pass (Bester et al. 2019, arXiv:1905.04388)."""

from __future__ import annotations

import dataclasses
from typing import Literal

import numpy as np

from tfrl.agents.base import Agent
from tfrl.agents.configs import ActorCriticConfig, AdamConfig, GradientClipConfig
from tfrl.agents.lazy import keras, losses, nets, optimizers, tf
from tfrl.config.fields import option
from tfrl.errors import UsageError
from tfrl.types import Decision, Spec, Transition, unit_span

_NOISE_MEMORY = 0.85


@dataclasses.dataclass(frozen=True, kw_only=True)
class PDQNConfig(AdamConfig, GradientClipConfig, ActorCriticConfig):
    """Defaults follow the code of Bester et al. The actor gives parameters, and the critic Q."""

    hidden_sizes: tuple[int, ...] = (128,)
    q_network: Literal["multipass", "plain", "split"] = option(
        "multipass",
        "The critic's form. Only plain lets one action's value see the others' parameters.",
        inherited=True,
    )
    actor_lr: float = 1e-5
    critic_lr: float = 1e-4
    tau: float = option(
        0.01, "The share of the critic mixed into its target.", above=0, at_most=1, changeable=True
    )
    actor_tau: float = option(
        0.001, "The share of the actor mixed into its target.", above=0, at_most=1, changeable=True
    )
    max_gradient_norm: float | None = 10.0
    actor_loss: Literal["sum", "indexed", "weighted", "average", "random_weighted"] = option(
        "sum", "How the actor's loss combines the discrete actions' values."
    )
    indexed: bool = option(False, "Keep only the taken action's term of actor_loss.")
    critic_loss: Literal["squared", "huber"] = option(
        "squared", "The critic's loss. Huber's is linear beyond an error of 1."
    )
    inverting_gradients: bool = option(True, "Slow each parameter down as it nears a bound.")
    zero_index_gradients: bool = option(False, "Move only the parameters of the action taken.")
    initial_epsilon: float = option(
        1.0, "The share of random actions at first.", at_least=0, at_most=1, changeable=True
    )
    final_epsilon: float = option(
        0.05, "The share of random actions in the end.", at_least=0, at_most=1, changeable=True
    )
    epsilon_episodes: int = option(
        10_000, "The episodes from initial_epsilon to final_epsilon.", at_least=1, changeable=True
    )
    noise_type: Literal["uniform", "ou"] = option(
        "uniform",
        "Give random actions uniform parameters, or all actions Ornstein-Uhlenbeck noise.",
    )
    exploration_noise: float = option(
        1e-4,
        "The step of the Ornstein-Uhlenbeck noise, in half ranges.",
        at_least=0,
        changeable=True,
    )
    actor_output_deviation: float = option(
        0.0, "The standard deviation of the initial weights of the actor's last layer.", at_least=0
    )
    initial_parameters: tuple[float, ...] = option(
        (),
        "The starting policy: all actions' parameters, in the environment's units.",
        inherited=True,
    )
    initial_slopes: tuple[float, ...] = option(
        (),
        "For each of initial_parameters in turn, its change with each number that the agent "
        "observes.",
        inherited=True,
    )


class PDQN(Agent):
    """An actor proposes parameters for every discrete action, and the best of them is taken."""

    Config = PDQNConfig
    defaults = {"sample_batch_size": 64, "num_random_actions": 0, "start_training_timesteps": 64}
    modes = ("online",)
    action_kinds = ("hybrid",)
    fresh_in_new_run = ("episodes", "noise")

    def __init__(self, spec: Spec, config: PDQNConfig, networks: nets.Networks) -> None:
        self.spec = spec
        self.config = config
        sizes = spec.parameter_sizes
        # Row k is 1 at the parameters of discrete action k.
        self.blocks = tf.constant(np.eye(len(sizes), dtype=np.float32).repeat(sizes, axis=1))
        low, high = np.reshape(spec.actions.bounds, (-1, 2)).T
        self.has_low, self.has_high = tf.constant(np.isfinite(low)), tf.constant(np.isfinite(high))
        self.slopes, self.offsets = self._passthrough(*unit_span(low, high))

        output = keras.initializers.RandomNormal(stddev=config.actor_output_deviation)
        actor_style = nets.Style(initializer="he_normal", output_initializer=output)
        [self.actor], [self.target_actor] = networks.build_with_targets(
            "actor", spec.observation_size, sum(sizes), actor_style, observes=True
        )
        critic_style = nets.Style(initializer="he_normal", output_initializer="fan_in_uniform")
        joint = [(sum(sizes), len(sizes))]
        shapes = [(size, 1) for size in sizes] if config.q_network == "split" else joint
        self.critics, self.target_critics = [], []
        for num_parameters, num_values in shapes:
            inputs = spec.observation_size + num_parameters
            [critic], [target] = networks.build_with_targets(
                "critic", inputs, num_values, critic_style, observes=True
            )
            self.critics.append(critic)
            self.target_critics.append(target)
        norm = config.max_gradient_norm
        self.actor_optimizer = config.adam([self.actor], config.actor_lr, max_gradient_norm=norm)
        self.critic_optimizer = config.adam(self.critics, config.critic_lr, max_gradient_norm=norm)
        self.episodes = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.noise = tf.Variable(tf.zeros([spec.num_envs, sum(sizes)]), trainable=False)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        parameters = self.parameters(self.actor, observation)
        choice = nets.greedy(self.q(self.critics, observation, parameters), observation)
        action = tf.concat([tf.cast(choice, tf.float32)[:, None], parameters], axis=-1)
        return Decision(self._explore(action, observation, seed) if explore else action, state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        q = self.q(self.critics, observation, self.parameters(self.actor, observation))
        given = self.q(self.critics, observation, action[:, 1:])
        return {
            "probabilities": nets.epsilon_greedy_probabilities(q, observation, self._epsilon()),
            "choice_values": q,
            "action_value": nets.pick(given, tf.cast(action[:, 0], tf.int32)),
        }

    def observe(self, step: Transition) -> None:
        self.episodes.assign_add(tf.math.count_nonzero(step.ended))

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config, next_observation = self.config, batch.next_observation
        choice, parameters = tf.cast(batch.action[:, 0], tf.int32), batch.action[:, 1:]
        next_parameters = self.parameters(self.target_actor, next_observation)
        next_q = self.q(self.target_critics, next_observation, next_parameters)
        next_value = nets.pick(next_q, nets.greedy(next_q, next_observation))
        target = losses.td_target(batch.reward, batch.terminated, next_value, config.discount)
        with tf.GradientTape() as tape:
            q = nets.pick(self.q(self.critics, batch.observation, parameters), choice)
            huber = config.critic_loss == "huber"
            critic_loss = losses.huber_loss(q, target) if huber else losses.squared_error(q, target)
        self.critic_optimizer.minimize(critic_loss, tape)

        with tf.GradientTape() as tape:
            parameters = self.parameters(self.actor, batch.observation)
            with tape.stop_recording():
                value, ascent = self.ascent(batch.observation, parameters, choice, seed)
            surrogate = -tf.reduce_sum(ascent * parameters)
        self.actor_optimizer.minimize(surrogate, tape)
        nets.move_targets(self.target_critics, self.critics, config.tau)
        nets.move_targets([self.target_actor], [self.actor], config.actor_tau)
        return {"critic_loss": critic_loss, "actor_loss": -value, "epsilon": self._epsilon()}

    def parameters(self, actor: keras.Model, observation: tf.Tensor) -> tf.Tensor:
        """All actions' parameters [B, P]: the fixed starting policy plus the actor's output."""
        return actor(observation) + observation[:, self.spec.numbers] @ self.slopes + self.offsets

    def q(self, critics: list, observation: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        """The Q-value of each discrete action, shape [B, K]."""
        if self.config.q_network == "plain":
            return critics[0](tf.concat([observation, parameters], axis=-1))
        if self.config.q_network == "split":
            pairs = zip(critics, tf.split(parameters, self.spec.parameter_sizes, -1), strict=True)
            return tf.stack(
                [nets.q_values([critic], observation, x)[0] for critic, x in pairs], axis=-1
            )
        count = self.spec.action_size
        masked = tf.unstack(parameters[None] * self.blocks[:, None], count)
        passes = tf.concat([tf.concat([observation, x], axis=-1) for x in masked], axis=0)
        outputs = tf.reshape(critics[0](passes), [count, -1, count])
        return tf.stack([outputs[k, :, k] for k in range(count)], axis=-1)

    def ascent(
        self, observation: tf.Tensor, parameters: tf.Tensor, choice: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The actor's objective, and the direction [B, P] in which its parameters are to move."""
        count = self.spec.action_size
        taken = tf.one_hot(choice, count)
        weights = {
            "sum": 1.0,
            "indexed": taken,
            "weighted": tf.reduce_mean(taken, axis=0),
            "average": 1 / count,
            "random_weighted": tf.nn.l2_normalize(tf.random.stateless_uniform([count], seed)),
        }[self.config.actor_loss]
        if self.config.indexed:
            weights *= taken
        legal = observation[:, -count:]
        with tf.GradientTape(watch_accessed_variables=False) as tape, nets.training_mode(False):
            tape.watch(parameters)
            weighted = legal * weights * self.q(self.critics, observation, parameters)
            value = tf.reduce_mean(tf.reduce_sum(weighted, axis=-1))
        gradient = tape.gradient(value, parameters)
        if self.config.inverting_gradients:  # Hausknecht and Stone 2016
            rising = gradient > 0
            room = tf.where(rising, 1 - parameters, parameters + 1) / 2
            room = tf.where(self.has_low & self.has_high, room, tf.minimum(room, 1.0))
            gradient *= tf.where(tf.where(rising, self.has_high, self.has_low), room, 1.0)
        if self.config.zero_index_gradients:
            gradient *= taken @ self.blocks
        return value, tf.stop_gradient(gradient)

    def _epsilon(self) -> tf.Tensor:
        config = self.config
        left = optimizers.linear_decay(self.episodes, config.epsilon_episodes)
        return config.final_epsilon + left * (config.initial_epsilon - config.final_epsilon)

    def _explore(self, action: tf.Tensor, observation: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        chance_seed, uniform_seed, noise_seed = nets.split_seed(seed, 3)
        count = tf.shape(action)[0]
        at_random = tf.random.stateless_uniform([count, 1], chance_seed) < self._epsilon()
        uniform = nets.uniform_actions(observation, self.spec, uniform_seed)
        if self.config.noise_type == "uniform":
            return tf.where(at_random, uniform, action)
        choice = tf.where(at_random, uniform[:, :1], action[:, :1])
        step = self.config.exploration_noise * tf.random.stateless_normal(
            self.noise.shape, noise_seed
        )
        noise = self.noise.assign(_NOISE_MEMORY * self.noise + step)
        noise = tf.gather(noise, tf.range(count) % self.spec.num_envs)
        taken = tf.gather(self.blocks, tf.cast(choice[:, 0], tf.int32))
        return tf.concat([choice, action[:, 1:] + taken * noise], axis=-1)

    def _passthrough(self, centre: np.ndarray, radius: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        """The starting policy's kernel and bias, on the actor's scale from -1 to 1."""
        config, span = self.config, self.spec.numbers
        radius = np.where(radius > 0, radius, 1)
        shape = len(centre), span.stop - span.start
        for name, size in [("initial_parameters", shape[0]), ("initial_slopes", np.prod(shape))]:
            if len(given := getattr(config, name)) not in (0, size):
                raise UsageError(f"{name} needs {size} numbers on this task, not {len(given)}.")
        slopes = np.reshape(config.initial_slopes or np.zeros(shape), shape).T / radius
        offsets = (np.array(config.initial_parameters or centre) - centre) / radius
        return tf.constant(slopes, tf.float32), tf.constant(offsets, tf.float32)
