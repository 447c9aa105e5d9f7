"""Brisk: tfrl's own agent for a task that nobody has tuned it on. Its page credits each part."""

import math

import keras
import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.errors import UsageError
from tfrl.losses.temporal_difference import HISTOGRAM_DEVIATION, gaussian_histogram
from tfrl.networks import (
    Adam,
    Networks,
    Style,
    move_targets,
    pick,
    sample_tanh_gaussian,
    split_seed,
)
from tfrl.networks.bursts import Bursts
from tfrl.networks.custom import training_mode
from tfrl.networks.distributions import (
    epsilon_greedy_probabilities,
    greedy,
)
from tfrl.normalization.robust import ObservationUnits, ValueUnits
from tfrl.replay.samplers import Replay, n_step_replay
from tfrl.settings.actor_critic import BriskConfig, BriskTraits
from tfrl.types import Decision, Spec, Transition

_CRITIC = Style(initializer="lecun_uniform", output_initializer="fan_in_uniform", spherical=True)
_ACTOR = Style(initializer="lecun_uniform", output_range=3e-3, spherical=True)
_ATOMS = 51
_SPAN = 3.0  # the atoms are sinh(x) for evenly spaced x within plus and minus this
_MOST_PREDICTED = 24  # with more numbers, as on Ant and Humanoid, prediction slows learning
_FIRST_TEMPERATURE, _TEMPERATURE_RATE = 0.01, 0.01
_FIRST_ENTROPY, _ENTROPY_STEPS = 0.3, 8_000
_AVERAGING = 0.04  # of the actor into the one that is evaluated
_STEPS_AT_FULL_RATE = 8_000
_MOST_OPTIONS = 1_000  # the targets of a batch then take about a gigabyte


class Brisk(BriskTraits, Agent):
    """Twin critics classify returns, in units of their own. An actor or their argmax acts."""

    unit_free = True
    fresh_in_new_run = ("bursts", "values/sums")
    action_kinds = ("bounded", "discrete")

    def __init__(self, spec: Spec, config: BriskConfig, networks: Networks) -> None:
        self.config, self.size, seen = config, spec.action_size, spec.observation_size
        self.discrete = spec.action_kind == "discrete"
        if self.discrete and self.size > _MOST_OPTIONS:
            raise UsageError(f"brisk takes up to {_MOST_OPTIONS:,} options. dqn takes more.")
        self.bursts = Bursts(spec, config.burst_timesteps)
        self.state_size = self.bursts.state_size
        self.observations = ObservationUnits(spec)
        self.values = ValueUnits(spec, config.discount)
        self.places = tf.linspace(-_SPAN, _SPAN, _ATOMS)
        # Spreading a place by a Gaussian raises the mean of its sinh by this factor.
        deviation = HISTOGRAM_DEVIATION * 2 * _SPAN / (_ATOMS - 1)
        self.atoms = tf.sinh(self.places) / math.exp(deviation**2 / 2)
        start, stop = spec.numbers.start, spec.numbers.stop
        count = 0 if self.discrete or stop - start > _MOST_PREDICTED else stop - start
        self._predicted = slice(start, start + count)
        if self.discrete:
            shape = seen, (1 + self.size) * _ATOMS
        else:
            shape = seen + self.size, _ATOMS + count
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", *shape, _CRITIC, count=2, observes=True
        )
        self.critic_optimizer = self._adam(self.critics, config.critic_lr)
        if not self.discrete:
            [self.actor], [self.average_actor] = networks.build_with_targets(
                "actor", seen, 2 * self.size, _ACTOR, observes=True
            )
            self.actor_optimizer = self._adam([self.actor], config.actor_lr)
            self.log_temperature = tf.Variable(math.log(_FIRST_TEMPERATURE), trainable=False)

    def compose_replay(self, config: BriskConfig) -> Replay:
        return n_step_replay(config.n_step or (3 if self.discrete else 1), config.discount)

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        observation = self.observations(observation)
        if self.discrete:
            critics = self.critics if explore else self.target_critics
            wish = tf.add_n(self._q_values(critics, observation))
        elif explore:
            seed, own_seed = split_seed(seed, 2)
            wish, _ = sample_tanh_gaussian(*self._policy(self.actor, observation), own_seed)
        else:
            wish = tf.tanh(self._policy(self.average_actor, observation)[0])
        if explore:
            wish, state = self.bursts(wish, state, seed, self.config.final_epsilon * self.discrete)
        return Decision(greedy(wish, observation) if self.discrete else wish, state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        observation = self.observations(observation)
        if not self.discrete:
            q = tf.minimum(*self._q_values(self.critics, observation, action))
            return {"action_value": self.values.in_rewards(q / math.sinh(_SPAN))}
        q = tf.add_n(self._q_values(self.target_critics, observation)) / 2
        wish = tf.add_n(self._q_values(self.critics, observation))
        epsilon = self.bursts.share_at_random(self.config.final_epsilon)
        return {
            "probabilities": epsilon_greedy_probabilities(wish, observation, epsilon),
            "choice_values": self.values.in_rewards(q / math.sinh(_SPAN)),
        }

    def observe(self, step: Transition) -> None:
        self.bursts.observe(step)
        self.observations.observe(step.observation)
        self.values.observe(step, self.bursts.steps)

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        """Finds the whole batch's targets, then takes a gradient step on each minibatch."""
        critic_seed, actor_seed = split_seed(seed, 2)
        observation, following = map(self.observations, [batch.observation, batch.next_observation])
        discount = tf.where(batch.terminated, 0.0, batch.extras["discount"])
        reward = self.values.rescale(batch.reward, discount, self.critic_optimizer.steps == 0)
        target = math.sinh(_SPAN) * reward + discount * self._next_value(following, critic_seed)
        labels = gaussian_histogram(tf.asinh(target), self.places)
        change = (following - observation)[:, self._predicted]
        change = (change - tf.reduce_mean(change, 0)) / (tf.math.reduce_std(change, 0) + 0.01)

        pairs = math.ceil(target.shape[0] / (2 * self.config.minibatch_size))
        fields = [_dealt(field, pairs) for field in (observation, batch.action, labels, change)]
        noise = None if self.discrete else tf.random.split(actor_seed, pairs)
        names = ["critic_loss", *([] if self.discrete else ["actor_loss", "actor entropy"])]
        metrics = dict.fromkeys(names, tf.zeros([]))
        for index in tf.range(pairs):
            first, second = zip(*(tf.unstack(field[index]) for field in fields), strict=True)
            self._update_critics(*first)
            metrics = {"critic_loss": self._update_critics(*second)}
            if noise is not None:
                metrics |= self._update_actor(second[0], noise[index])

        move_targets(self.target_critics, self.critics, self.config.tau)
        if self.discrete:
            return metrics
        move_targets([self.average_actor], [self.actor], _AVERAGING)
        return metrics | {"alpha": tf.exp(self.log_temperature)}

    def _next_value(self, observation: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        if self.discrete:
            q = tf.minimum(*self._q_values(self.target_critics, observation))
            return pick(q, greedy(q, observation))
        action, log_prob = sample_tanh_gaussian(*self._policy(self.actor, observation), seed)
        q = tf.minimum(*self._q_values(self.target_critics, observation, action))
        return q - tf.exp(self.log_temperature) * log_prob

    def _update_critics(
        self, observation: tf.Tensor, action: tf.Tensor, labels: tf.Tensor, change: tf.Tensor
    ) -> tf.Tensor:
        with tf.GradientTape() as tape:
            cross_entropy = error = 0.0
            for critic in self.critics:
                logits, prediction = self._judge(critic, observation, action)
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
            action, log_prob = sample_tanh_gaussian(*self._policy(self.actor, observation), seed)
            with training_mode(False):
                q = tf.minimum(*self._q_values(self.critics, observation, action))
            loss = tf.reduce_mean(tf.exp(self.log_temperature) * log_prob - q)
        self.actor_optimizer.minimize(loss, tape)
        entropy = -tf.reduce_mean(log_prob)
        self._steer_temperature(entropy)
        return {"actor_loss": loss, "actor entropy": entropy}

    def _steer_temperature(self, entropy: tf.Tensor) -> None:
        """Wide at first, to find the way, and narrow later, to follow it closely."""
        first, last = _FIRST_ENTROPY * self.size, -2 - self.size / 2
        early = tf.exp(-tf.cast(self.critic_optimizer.steps, tf.float32) / _ENTROPY_STEPS)
        excess = (entropy - (last + early * (first - last))) / self.size
        # Not by Adam, which is too slow where the right temperature is orders of magnitude away.
        self.log_temperature.assign_sub(_TEMPERATURE_RATE * tf.clip_by_value(excess, -1.0, 1.0))

    def _policy(self, actor: keras.Model, observation: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, spread = tf.split(actor(observation), 2, axis=-1)
        return mean, -2.5 + 3.5 * tf.tanh(spread + 0.6)  # the log deviation, within -6 and 1

    def _judge(
        self, critic: keras.Model, observation: tf.Tensor, action: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Logits [B, atoms] or, without an action, [B, options, atoms]; and any prediction."""
        if not self.discrete:
            outputs = critic(tf.concat([observation, action], axis=-1))
            return tuple(tf.split(outputs, [_ATOMS, -1], axis=-1))
        outputs = tf.reshape(critic(observation), [-1, 1 + self.size, _ATOMS])
        shared, own = tf.split(outputs, [1, self.size], axis=1)  # dueling
        if action is None:
            return shared + own, None
        chosen = tf.one_hot(action, self.size)[..., None]
        return shared[:, 0] + tf.reduce_sum(own * chosen, axis=1), None

    def _q_values(
        self, critics: list[keras.Model], observation: tf.Tensor, action: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        logits = [self._judge(critic, observation, action)[0] for critic in critics]
        return [tf.reduce_sum(tf.nn.softmax(each) * self.atoms, axis=-1) for each in logits]

    def _adam(self, networks: list[keras.Model], first_rate: float) -> Adam:
        """Its rate falls with the steps taken, so a run can be extended at will."""

        def rate(_: tf.Tensor) -> tf.Tensor:
            steps = tf.cast(self.critic_optimizer.steps, tf.float32)
            return first_rate * tf.math.rsqrt(tf.maximum(steps / _STEPS_AT_FULL_RATE, 1.0))

        return Adam(networks, rate, betas=self.config.adam_betas)


def _dealt(rows: tf.Tensor, pairs: int) -> tf.Tensor:
    """Minibatches [pairs, 2, size, ...]. Dealt like cards, each gets its share of logged rows."""
    count = 2 * pairs
    order = tf.reshape(tf.range(count * math.ceil(rows.shape[0] / count)), [-1, pairs, 2])
    return tf.gather(rows, tf.transpose(order, [1, 2, 0]) % rows.shape[0])
