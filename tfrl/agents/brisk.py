"""Brisk: tfrl's agent for a task that nobody has tuned it on. Its page credits each part."""

from __future__ import annotations

import dataclasses
import math

from tfrl.agents.base import Agent
from tfrl.agents.configs import ActorCriticConfig, AdamConfig, EncoderConfig
from tfrl.agents.exploration import Bursts
from tfrl.agents.lazy import keras, losses, nets, normalization, optimizers, tf
from tfrl.config.fields import option
from tfrl.errors import UsageError
from tfrl.types import Decision, Spec, Transition

_ATOMS = 51
_SPAN = 3.0  # the atoms are sinh(x) for evenly spaced x within plus and minus this
_MOST_PREDICTED = 24  # with more numbers, as on Ant and Humanoid, prediction slows learning
_FIRST_TEMPERATURE = 0.01
_TEMPERATURE_RATE = 0.01
_FIRST_ENTROPY = 0.3  # the initial target, for each entry of an action
_ENTROPY_STEPS = 8_000  # gradient steps in which that target decays by a factor of e
_AVERAGING = 0.04  # the Polyak coefficient of the averaged actor, which is the one evaluated
_STEPS_AT_FULL_RATE = 8_000
_MOST_ACTIONS = 1_000  # the targets of a batch then take about a gigabyte


@dataclasses.dataclass(frozen=True, kw_only=True)
class BriskConfig(EncoderConfig, AdamConfig, ActorCriticConfig):
    """The defaults are meant for every task."""

    hidden_sizes: tuple[int, ...] = (128, 128)
    actor_lr: float = 2e-3
    critic_lr: float = 2e-3
    tau: float = 0.28
    minibatch_size: int = option(128, "The number of transitions in a gradient step.", at_least=1)
    n_step: int | None = option(
        None,
        "The rewards that are summed before bootstrapping; none means 3 if discrete, else 1.",
        at_least=1,
        at_most=1_000,
    )
    prediction_weight: float = option(
        0.15,
        "The weight of the critics' loss in predicting the next observation.",
        at_least=0,
        changeable=True,
    )
    burst_timesteps: int = option(
        4_000,
        "For this many steps, all actions are random and held in bursts. Later, bursts grow rare.",
        at_least=0,
        changeable=True,
    )
    final_epsilon: float = option(
        0.03,
        "The share of random actions between bursts, if actions are discrete.",
        at_least=0,
        at_most=1,
        changeable=True,
    )


class Brisk(Agent):
    """Twin categorical (HL-Gauss) critics on normalised returns.

    Continuous actions come from a tanh-Gaussian actor, and discrete ones from the critics' argmax.
    """

    Config = BriskConfig
    defaults = {
        "max_timesteps": 200_000,
        "eval_interval": 20_000,
        "log_interval": 2_000,
        "checkpoint_interval": 50_000,
        "num_envs": 8,
        # Eight gradient steps an update, as starting an update costs as much as one of them.
        "num_updates_per_env_step": 1 / 32,
        "sample_batch_size": 1_024,
        "xla": True,
        "num_random_actions": 0,
        "start_training_timesteps": 1_000,
    }
    modes = ("online",)
    unit_free = True
    fresh_in_new_run = ("bursts", "values/sums")
    action_kinds = ("bounded", "discrete")

    def __init__(self, spec: Spec, config: BriskConfig, networks: nets.Networks) -> None:
        self.config = config
        self.size = spec.action_size
        self.discrete = spec.action_kind == "discrete"
        if self.discrete and self.size > _MOST_ACTIONS:
            raise UsageError(
                f"brisk takes up to {_MOST_ACTIONS:,} discrete actions. dqn takes more."
            )
        self.bursts = Bursts(spec, config.burst_timesteps)
        self.state_size = self.bursts.state_size
        self.observations = normalization.ObservationStandardizer(spec)
        self.values = normalization.ValueNormalizer(spec, config.discount)
        self.support = tf.linspace(-_SPAN, _SPAN, _ATOMS)
        # Spreading a point of the support by a Gaussian raises the mean of its sinh by this factor.
        std = losses.HISTOGRAM_STD * 2 * _SPAN / (_ATOMS - 1)
        self.atoms = tf.sinh(self.support) / math.exp(std**2 / 2)
        start, stop = spec.numbers.start, spec.numbers.stop
        count = 0 if self.discrete or stop - start > _MOST_PREDICTED else stop - start
        self._predicted = slice(start, start + count)
        if self.discrete:
            shape = spec.observation_size, (1 + self.size) * _ATOMS
        else:
            shape = spec.observation_size + self.size, _ATOMS + count
        critic_style = nets.Style(
            initializer="lecun_uniform", output_initializer="fan_in_uniform", spherical=True
        )
        actor_style = nets.Style(initializer="lecun_uniform", output_range=3e-3, spherical=True)
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", *shape, critic_style, count=2, observes=True
        )
        self.critic_optimizer = self._adam(self.critics, config.critic_lr)
        if not self.discrete:
            [self.actor], [self.average_actor] = networks.build_with_targets(
                "actor", spec.observation_size, 2 * self.size, actor_style, observes=True
            )
            self.actor_optimizer = self._adam([self.actor], config.actor_lr)
            self.log_temperature = tf.Variable(math.log(_FIRST_TEMPERATURE), trainable=False)
        self.n_step = config.n_step or (3 if self.discrete else 1)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        observation = self.observations(observation)
        if self.discrete:
            critics = self.critics if explore else self.target_critics
            action_or_q = tf.add_n(self._q_values(critics, observation))
        elif explore:
            seed, actor_seed = nets.split_seed(seed, 2)
            mean, log_std = self._policy(self.actor, observation)
            action_or_q, _ = nets.sample_tanh_gaussian(mean, log_std, actor_seed)
        else:
            action_or_q = tf.tanh(self._policy(self.average_actor, observation)[0])
        if explore:
            epsilon = self.config.final_epsilon if self.discrete else 0.0
            action_or_q, state = self.bursts(action_or_q, state, seed, epsilon)
        action = nets.greedy(action_or_q, observation) if self.discrete else action_or_q
        return Decision(action, state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        observation = self.observations(observation)
        if not self.discrete:
            q = tf.minimum(*self._q_values(self.critics, observation, action))
            return {"action_value": self.values.denormalize(q / math.sinh(_SPAN))}
        q = tf.add_n(self._q_values(self.target_critics, observation)) / 2
        online_q = tf.add_n(self._q_values(self.critics, observation))
        epsilon = self.bursts.random_probability(self.config.final_epsilon)
        return {
            "probabilities": nets.epsilon_greedy_probabilities(online_q, observation, epsilon),
            "choice_values": self.values.denormalize(q / math.sinh(_SPAN)),
        }

    def observe(self, step: Transition) -> None:
        self.bursts.observe(step)
        self.observations.update(step.observation)
        self.values.update(step, self.bursts.steps)

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        """Finds the whole batch's targets, then takes a gradient step on each minibatch."""
        critic_seed, actor_seed = nets.split_seed(seed, 2)
        observation = self.observations(batch.observation)
        next_observation = self.observations(batch.next_observation)
        discount = tf.where(batch.terminated, 0.0, batch.extras["discount"])
        reward = self.values.normalize(batch.reward, discount, self.critic_optimizer.steps == 0)
        next_value = self._next_value(next_observation, critic_seed)
        target = math.sinh(_SPAN) * reward + discount * next_value
        labels = losses.gaussian_histogram(tf.asinh(target), self.support)
        change = (next_observation - observation)[:, self._predicted]
        change = (change - tf.reduce_mean(change, 0)) / (tf.math.reduce_std(change, 0) + 0.01)

        pairs = math.ceil(target.shape[0] / (2 * self.config.minibatch_size))
        fields = [
            _minibatches(field, pairs) for field in (observation, batch.action, labels, change)
        ]
        actor_seeds = None if self.discrete else tf.random.split(actor_seed, pairs)
        names = ["critic_loss", *([] if self.discrete else ["actor_loss", "actor entropy"])]
        metrics = dict.fromkeys(names, tf.zeros([]))
        for index in tf.range(pairs):  # two steps of the critics for each of the actor
            first, second = zip(*(tf.unstack(field[index]) for field in fields), strict=True)
            self._update_critics(*first)
            metrics = {"critic_loss": self._update_critics(*second)}
            if actor_seeds is not None:
                metrics |= self._update_actor(second[0], actor_seeds[index])

        nets.move_targets(self.target_critics, self.critics, self.config.tau)
        if self.discrete:
            return metrics
        nets.move_targets([self.average_actor], [self.actor], _AVERAGING)
        return metrics | {"alpha": tf.exp(self.log_temperature)}

    def _next_value(self, observation: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        if self.discrete:
            q = tf.minimum(*self._q_values(self.target_critics, observation))
            return nets.pick(q, nets.greedy(q, observation))
        mean, log_std = self._policy(self.actor, observation)
        action, log_prob = nets.sample_tanh_gaussian(mean, log_std, seed)
        q = tf.minimum(*self._q_values(self.target_critics, observation, action))
        return q - tf.exp(self.log_temperature) * log_prob

    def _update_critics(
        self, observation: tf.Tensor, action: tf.Tensor, labels: tf.Tensor, change: tf.Tensor
    ) -> tf.Tensor:
        with tf.GradientTape() as tape:
            cross_entropy = error = 0.0
            for critic in self.critics:
                logits, prediction = self._critic_logits(critic, observation, action)
                cross_entropy += tf.reduce_mean(
                    tf.nn.softmax_cross_entropy_with_logits(labels, logits)
                )
                if change.shape[1]:
                    error += tf.reduce_mean(tf.square(prediction - change))
            loss = cross_entropy + self.config.prediction_weight * error
        self.critic_optimizer.minimize(loss, tape)
        return cross_entropy

    def _update_actor(self, observation: tf.Tensor, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            mean, log_std = self._policy(self.actor, observation)
            action, log_prob = nets.sample_tanh_gaussian(mean, log_std, seed)
            with nets.training_mode(False):
                q = tf.minimum(*self._q_values(self.critics, observation, action))
            loss = tf.reduce_mean(tf.exp(self.log_temperature) * log_prob - q)
        self.actor_optimizer.minimize(loss, tape)
        entropy = -tf.reduce_mean(log_prob)
        self._update_temperature(entropy)
        return {"actor_loss": loss, "actor entropy": entropy}

    def _update_temperature(self, entropy: tf.Tensor) -> None:
        """Tunes the temperature for a target entropy that starts high and decays."""
        first, last = _FIRST_ENTROPY * self.size, -2 - self.size / 2
        early = tf.exp(-tf.cast(self.critic_optimizer.steps, tf.float32) / _ENTROPY_STEPS)
        excess = (entropy - (last + early * (first - last))) / self.size
        # Not by Adam, which is too slow where the right temperature is orders of magnitude away.
        self.log_temperature.assign_sub(_TEMPERATURE_RATE * tf.clip_by_value(excess, -1.0, 1.0))

    def _policy(self, actor: keras.Model, observation: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, spread = tf.split(actor(observation), 2, axis=-1)
        return mean, -2.5 + 3.5 * tf.tanh(
            spread + 0.6
        )  # the log standard deviation, within -6 and 1

    def _critic_logits(
        self, critic: keras.Model, observation: tf.Tensor, action: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Logits [B, atoms] or, without an action, [B, actions, atoms], and any prediction."""
        if not self.discrete:
            outputs = critic(tf.concat([observation, action], axis=-1))
            return tuple(tf.split(outputs, [_ATOMS, -1], axis=-1))
        outputs = tf.reshape(critic(observation), [-1, 1 + self.size, _ATOMS])
        value, advantages = tf.split(outputs, [1, self.size], axis=1)  # dueling
        if action is None:
            return value + advantages, None
        chosen = tf.one_hot(action, self.size)[..., None]
        return value[:, 0] + tf.reduce_sum(advantages * chosen, axis=1), None

    def _q_values(
        self, critics: list[keras.Model], observation: tf.Tensor, action: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        logits = [self._critic_logits(critic, observation, action)[0] for critic in critics]
        return [tf.reduce_sum(tf.nn.softmax(each) * self.atoms, axis=-1) for each in logits]

    def _adam(self, networks: list[keras.Model], first_rate: float) -> optimizers.Adam:
        """An optimiser whose rate decays with the steps taken, so a run can be extended."""

        def rate(_: tf.Tensor) -> tf.Tensor:
            steps = tf.cast(self.critic_optimizer.steps, tf.float32)
            return first_rate * tf.math.rsqrt(tf.maximum(steps / _STEPS_AT_FULL_RATE, 1.0))

        return self.config.adam(networks, rate)


def _minibatches(rows: tf.Tensor, pairs: int) -> tf.Tensor:
    """Minibatches [pairs, 2, size, ...], interleaved so each gets its share of logged rows."""
    count = 2 * pairs
    order = tf.reshape(tf.range(count * math.ceil(rows.shape[0] / count)), [-1, pairs, 2])
    return tf.gather(rows, tf.transpose(order, [1, 2, 0]) % rows.shape[0])
