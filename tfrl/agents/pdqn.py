"""P-DQN (Xiong et al. 2018), by default multi-pass (Bester et al. 2019, arXiv:1905.04388)."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.errors import UsageError
from tfrl.losses import huber_loss, squared_error, td_target
from tfrl.networks import Adam, Networks, Style, move_targets, pick, q_values, split_seed
from tfrl.networks.custom import training_mode
from tfrl.networks.distributions import (
    epsilon_greedy_probabilities,
    greedy,
    uniform_actions,
)
from tfrl.optimizers.first_order import share_left
from tfrl.settings.q_learning import PDQNConfig, PDQNTraits
from tfrl.types import Decision, Spec, Transition, unit_span

_CRITIC_STYLE = Style(initializer="he_normal", output_initializer="fan_in_uniform")
_CRITIC_LOSSES: dict[str, Callable[..., tf.Tensor]] = {
    "squared": squared_error,
    "huber": huber_loss,
}
_NOISE_MEMORY = 0.85


class PDQN(PDQNTraits, Agent):
    """An actor proposes parameters for every option, and the option of highest value is taken."""

    action_kinds = ("hybrid",)
    fresh_in_new_run = ("episodes", "noise")

    def __init__(self, spec: Spec, config: PDQNConfig, networks: Networks) -> None:
        self.spec, self.config = spec, config
        seen, sizes = spec.observation_size, spec.parameter_sizes
        # Row k is 1 at the parameters of option k.
        self.blocks = tf.constant(np.eye(len(sizes), dtype=np.float32).repeat(sizes, axis=1))
        low, high = np.reshape([b for option in spec.parameter_bounds for b in option], (-1, 2)).T
        self.has_low, self.has_high = tf.constant(np.isfinite(low)), tf.constant(np.isfinite(high))
        self.slopes, self.offsets = self._passthrough(*unit_span(low, high))

        output = keras.initializers.RandomNormal(stddev=config.actor_output_deviation)
        [self.actor], [self.target_actor] = networks.build_with_targets(
            "actor",
            seen,
            sum(sizes),
            Style(initializer="he_normal", output_initializer=output),
            observes=True,
        )
        joint = [(sum(sizes), len(sizes))]
        shapes = [(size, 1) for size in sizes] if config.q_network == "split" else joint
        pairs = [
            networks.build_with_targets("critic", seen + a, b, _CRITIC_STYLE, observes=True)
            for a, b in shapes
        ]
        self.critics, self.target_critics = ([pair[i][0] for pair in pairs] for i in range(2))
        norm = config.max_gradient_norm
        self.actor_optimizer = Adam(
            [self.actor], config.actor_lr, betas=config.adam_betas, max_gradient_norm=norm
        )
        self.critic_optimizer = Adam(
            self.critics, config.critic_lr, betas=config.adam_betas, max_gradient_norm=norm
        )
        self.episodes = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.noise = tf.Variable(tf.zeros([spec.num_envs, sum(sizes)]), trainable=False)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        parameters = self.parameters(self.actor, observation)
        choice = greedy(self.q(self.critics, observation, parameters), observation)
        action = tf.concat([tf.cast(choice, tf.float32)[:, None], parameters], axis=-1)
        return Decision(self._explore(action, observation, seed) if explore else action, state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        q = self.q(self.critics, observation, self.parameters(self.actor, observation))
        given = self.q(self.critics, observation, action[:, 1:])
        return {
            "probabilities": epsilon_greedy_probabilities(q, observation, self._epsilon()),
            "choice_values": q,
            "action_value": pick(given, tf.cast(action[:, 0], tf.int32)),
        }

    def observe(self, step: Transition) -> None:
        self.episodes.assign_add(tf.math.count_nonzero(step.ended))

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        config, following = self.config, batch.next_observation
        choice, parameters = tf.cast(batch.action[:, 0], tf.int32), batch.action[:, 1:]
        next_q = self.q(
            self.target_critics, following, self.parameters(self.target_actor, following)
        )
        next_value = pick(next_q, greedy(next_q, following))
        target = td_target(batch.reward, batch.terminated, next_value, config.discount)
        with tf.GradientTape() as tape:
            q = pick(self.q(self.critics, batch.observation, parameters), choice)
            critic_loss = _CRITIC_LOSSES[config.critic_loss](q, target)
        self.critic_optimizer.minimize(critic_loss, tape)

        with tf.GradientTape() as tape:
            parameters = self.parameters(self.actor, batch.observation)
            with tape.stop_recording():
                value, ascent = self.ascent(batch.observation, parameters, choice, seed)
            surrogate = -tf.reduce_sum(ascent * parameters)
        self.actor_optimizer.minimize(surrogate, tape)
        move_targets(self.target_critics, self.critics, config.tau)
        move_targets([self.target_actor], [self.actor], config.actor_tau)
        return {"critic_loss": critic_loss, "actor_loss": -value, "epsilon": self._epsilon()}

    def parameters(self, actor: keras.Model, observation: tf.Tensor) -> tf.Tensor:
        """Those of all options, [B, P]: the network's change to the fixed starting policy."""
        return actor(observation) + observation[:, self.spec.numbers] @ self.slopes + self.offsets

    def q(self, critics: list, observation: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        """Each option's value, [B, K]."""
        if self.config.q_network == "plain":
            return critics[0](tf.concat([observation, parameters], axis=-1))
        if self.config.q_network == "split":
            own = zip(critics, tf.split(parameters, self.spec.parameter_sizes, -1), strict=True)
            return tf.stack([q_values([critic], observation, x)[0] for critic, x in own], axis=-1)
        count = self.spec.action_size
        masked = tf.unstack(parameters[None] * self.blocks[:, None], count)
        passes = tf.concat([tf.concat([observation, own], axis=-1) for own in masked], axis=0)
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
        with tf.GradientTape(watch_accessed_variables=False) as tape, training_mode(False):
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
        left = share_left(self.episodes, config.epsilon_episodes)
        return config.final_epsilon + left * (config.initial_epsilon - config.final_epsilon)

    def _explore(self, action: tf.Tensor, observation: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        chance_seed, uniform_seed, noise_seed = split_seed(seed, 3)
        count = tf.shape(action)[0]
        at_random = tf.random.stateless_uniform([count, 1], chance_seed) < self._epsilon()
        uniform = uniform_actions(observation, self.spec, uniform_seed)
        if self.config.noise_type == "uniform":
            return tf.where(at_random, uniform, action)
        choice = tf.where(at_random, uniform[:, :1], action[:, :1])
        step = self.config.exploration_noise * tf.random.stateless_normal(
            self.noise.shape, noise_seed
        )
        noise = self.noise.assign(_NOISE_MEMORY * self.noise + step)
        noise = tf.gather(noise, tf.range(count) % self.spec.num_envs)
        own = tf.gather(self.blocks, tf.cast(choice[:, 0], tf.int32))
        return tf.concat([choice, action[:, 1:] + own * noise], axis=-1)

    def _passthrough(self, centre: np.ndarray, radius: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        """The starting policy's kernel and bias, in the actor's units."""
        config, span = self.config, self.spec.numbers
        radius = np.where(radius > 0, radius, 1)
        shape = len(centre), span.stop - span.start
        for name, size in [("initial_parameters", shape[0]), ("initial_slopes", np.prod(shape))]:
            if len(given := getattr(config, name)) not in (0, size):
                raise UsageError(f"{name} needs {size} numbers on this task, not {len(given)}.")
        slopes = np.reshape(config.initial_slopes or np.zeros(shape), shape).T / radius
        offsets = (np.array(config.initial_parameters or centre) - centre) / radius
        return tf.constant(slopes, tf.float32), tf.constant(offsets, tf.float32)
