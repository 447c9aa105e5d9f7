"""How `brisk` learns."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tfrl.agents.brisk import temperature
from tfrl.agents.brisk.acting import BriskNetworks
from tfrl.agents.brisk.config import DEFAULTS, OFFLINE_DEFAULTS, BriskConfig, refusal
from tfrl.agents.brisk.head import UNIT, gaussian
from tfrl.agents.brisk.hint import hints, with_last_rewards
from tfrl.agents.brisk.steps import discount_power, minibatches
from tfrl.agents.lazy import keras, nets, normalization, optimizers, replay, tf
from tfrl.types import COST, PROPOSAL, Transition

_AVERAGING = 0.04  # the Polyak coefficient of the averaged actor, which is the one evaluated


class Brisk(BriskNetworks):
    """Twin categorical (HL-Gauss) critics on normalised returns.

    Attributes:
        multiplier: The Lagrange multiplier of any costs, which the loop sets. The critics learn the
            rewards less so much of the costs (RCPO, arXiv:1805.11074).
    """

    Config = BriskConfig
    on_discrete = "discrete_cql"
    defaults, offline_defaults = DEFAULTS, OFFLINE_DEFAULTS
    unit_free, concurrent, autograph = True, True, False
    refusal = staticmethod(refusal)
    fresh_in_new_run = ("bursts", "values/sums", "rewards", "observations/gate", "multiplier")
    action_kinds = ("bounded", "discrete", "multi_discrete", "hybrid", "mixed")

    def compose_replay(self, config: Any) -> replay.Replay:
        plain = super().compose_replay(config)
        if self._hints:
            fold = functools.partial(with_last_rewards, replay.NStep(config.discount))
            plain = replay.Replay(replay.Uniform(self.n_step + 1), [fold])
        if self.multiplier is None:
            return plain
        return replay.Replay(plain.sampler, [self._penalize, *plain.transforms])

    def prepare(self, sample: Transition, rows: int, seed: int) -> None:
        assert self.support
        usual = sample[~normalization.is_wild(sample.observation)]
        self.support.fit(usual, rows, seed)
        if not self.critic_optimizer.steps:  # or the networks of another run rest on its statistics
            self.observations.update(usual.observation)
            self.values.fit(sample)

    def observe(self, step: Transition) -> None:
        self.bursts.observe(step)
        self.observations.update(step.observation)
        if self.multiplier is not None:
            step = self._penalize(step)
        if self.latest is not None:  # In an endless stream, the clock stays at 0.
            clock = step.next_observation[:, self._spec.numbers.stop - 1]
            clock = tf.where(step.ended & ~step.extras["disturbed"], clock, 0.0)
            self.latest.assign(tf.maximum(self.latest, tf.reduce_max(clock)))
        if self.rewards:
            self.rewards.update(step)
            step = step.replace(reward=self.rewards(step))
        self.values.update(step, self.bursts.steps, self._discount_power())

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        """Finds the whole batch's targets, then takes a gradient step on each minibatch.

        The actor steps first, against the last update's critics. So it runs beside the target
        critics, and then one critic runs beside the other.
        """
        # Drawn here, as XLA is slow both to compile and to run a generator.
        noise = tf.random.stateless_normal([2, batch.reward.shape[0], self.entries], seed)
        rows, ahead = self.fuse(self._prepare_batch)(batch, noise[0])
        target, labels = self.fuse(self._targets)(*ahead)
        metrics = {} if self.discrete else self.fuse(self._fit_policy)(*rows[:2], noise[1], seed)
        losses = [
            self.fuse(functools.partial(self._fit_critics, *share))(*rows, labels)
            for share in self.critic_optimizer.by_network(self.critics)
        ]
        self.fuse(self._end_update)(*rows[:2], target)
        return {"critic_loss": tf.add_n(losses), **metrics}

    def _prepare_batch(self, batch: Transition, noise: tf.Tensor) -> tuple[Any, Any]:
        """Minibatches [steps, size, ...] for the critics, and what `_targets` takes."""
        observation = self._standardize(batch.observation)
        next_observation = self._standardize(batch.next_observation)
        discount = batch.extras["discount"] ** self._discount_power()
        discount = tf.where(batch.terminated, 0.0, discount)
        reward, afresh = batch.reward, (self.critic_optimizer.steps == 0) & (not self.support)
        if self.rewards:
            reward, afresh = self.rewards(batch, self.n_step), afresh | self.rewards.has_leaked()
        reward = UNIT * self.values.normalize(reward, discount, afresh)
        hint = next_hint = observation[:, :0]
        if self._hints:
            last = batch.extras["last_rewards"]
            hint, next_hint = hints(self.rewards.clip(last) if self.rewards else last)
        code = observation[:, :0]
        if self.chooser:
            code = self.chooser.code(self.chooser.mode(next_observation, self.chooser.network))
        next_action = [next_hint, code]
        if self.entries:
            values, _, bonus = self._draw(next_observation, code, noise)
            next_action, reward = [*next_action, values], reward + discount * bonus
        change = (next_observation - observation)[:, self._predicted]
        change = (change - tf.reduce_mean(change, 0)) / (tf.math.reduce_std(change, 0) + 0.01)
        action = self._encode(batch.observation, hint, batch.action)
        rows = [minibatches(x, self.config.minibatch_size) for x in (observation, action, change)]
        return rows, (reward, discount, next_observation, next_action)

    def _targets(
        self, reward: tf.Tensor, discount: tf.Tensor, observation: tf.Tensor, action: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Minibatches of targets and of their histograms, from the next observation and action."""
        if self.discrete:
            values = self._head.values(self.target_critics, observation)
            q = tf.minimum(*values)
            scores = self.correction.scores(values, observation) if self.correction.gates else q
            value = nets.pick(q, nets.greedy(scores, observation))
        else:
            value = self._value(self.target_critics, observation, *action)
        target = minibatches(reward + discount * value, self.config.minibatch_size)
        return target, self._head.labels(target)

    def _fit_critics(
        self, critics: Sequence[keras.Model], optimizer: optimizers.Adam, *rows: tf.Tensor
    ) -> tf.Tensor:
        """Takes a step on each minibatch, and returns the mean cross-entropy."""

        def step(minibatch: tuple[tf.Tensor, ...]) -> tf.Tensor:
            number, observation, action, change, labels = minibatch
            with tf.GradientTape() as tape:
                cross_entropy = error = 0.0
                for critic in critics:
                    logits, prediction = self._head.logits(critic, observation, action)
                    cross_entropy += tf.reduce_mean(
                        tf.nn.softmax_cross_entropy_with_logits(labels, logits)
                    )
                    if change.shape[1]:
                        error += tf.reduce_mean(tf.square(prediction - change))
                loss = cross_entropy + self.config.prediction_weight * error
            optimizer.descend(optimizer.gradients(loss, tape), number)
            return cross_entropy

        numbers = optimizer.steps + tf.range(1, rows[0].shape[0] + 1, dtype=tf.int64)
        return tf.reduce_mean(tf.map_fn(step, (numbers, *rows), fn_output_signature=tf.float32))

    def _fit_policy(
        self, observation: tf.Tensor, action: tf.Tensor, noise: tf.Tensor, seed: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Takes a step on every second minibatch, and returns the means of the metrics."""
        names = ["actor_loss", "actor entropy", "alpha"] if self.entries else []
        noise = minibatches(noise, self.config.minibatch_size)
        seeds = tf.random.split(seed, observation.shape[0])
        metrics = tf.map_fn(
            lambda minibatch: self._update_policy(*minibatch),
            [each[1::2] for each in (observation, action, noise, seeds)],
            fn_output_signature=tf.TensorSpec([len(names)]),
        )
        return dict(zip(names, tf.unstack(tf.reduce_mean(metrics, 0)), strict=True))

    def _update_policy(
        self, observation: tf.Tensor, action: tf.Tensor, noise: tf.Tensor, seed: tf.Tensor
    ) -> tf.Tensor:
        hint, code, _ = tf.split(action, [self._hints, self._spec.actions.mask_size, -1], axis=1)
        if self.chooser:
            code = self.chooser.update(observation, hint, code, self._choice_value, seed)
        if not self.entries:
            return tf.zeros([0])
        steps = self.bursts.steps, self.critic_optimizer.steps
        with tf.GradientTape() as tape:
            drawn, log_prob, bonus = self._draw(observation, code, noise)
            value = self._value(self.critics, observation, hint, code, drawn) + bonus
            loss = -tf.reduce_mean(value - self.correction.shrink(drawn, *steps))
        self.actor_optimizer.minimize(loss, tape)
        entropy = -tf.reduce_mean(log_prob)
        age = tf.cast(self.correction.age(*steps), tf.float32) / self.config.entropy_steps
        near = bool(self.support) or PROPOSAL in self._spec.fields
        target = temperature.target_entropy(
            self.entries, age, self.correction.first_entropy(), near
        )
        self.log_temperature.assign_sub(temperature.step(entropy - target, self.entries))
        return tf.stack([loss, entropy, tf.exp(self.log_temperature)])

    def _end_update(self, observation: tf.Tensor, action: tf.Tensor, target: tf.Tensor) -> None:
        self.critic_optimizer.steps.assign_add(target.shape[0])
        if self.support:
            value = self._value(self.critics, observation[0], action[0])
            self.support.note_errors(target[0] - value)
        if self.correction.gates:
            self._update_margin(observation[0])
        nets.move_targets(self.target_critics, self.critics, self.config.tau)
        if self.average_critics:
            nets.move_targets(self.average_critics, self.critics, _AVERAGING / 4)
        if self.chooser:
            nets.move_targets([self.average_chooser], [self.chooser.network], _AVERAGING)
        if self.entries:
            nets.move_targets([self.average_actor], [self.actor], _AVERAGING)

    def _update_margin(self, observation: tf.Tensor) -> None:
        if self.chooser:
            best = self._evidence(observation, self.chooser.mode(observation, self.average_chooser))
        else:
            values = self._head.values(self.average_critics, observation)
            best = self.correction.best_evidence(values, observation)
        self.correction.update_margin(best)

    def _draw(
        self, observation: tf.Tensor, code: tf.Tensor, noise: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        """A draw from the actor, its log-density, and the entropy bonus for it."""
        values, log_prob = nets.tanh_gaussian(*gaussian(self.actor, observation, code), noise)
        return values, log_prob, -tf.exp(self.log_temperature) * log_prob

    def _choice_value(self, observation: tf.Tensor, hint: tf.Tensor, code: tf.Tensor) -> tf.Tensor:
        if not self.entries:
            return self._value(self.critics, observation, hint, code)
        with nets.training_mode(False):
            values = tf.tanh(gaussian(self.actor, observation, code)[0])
        return self._value(self.critics, observation, hint, code, values)

    def _discount_power(self) -> tf.Tensor | float:
        return discount_power(self.config.horizon_growth, self.bursts.steps)

    def _penalize(self, rows: Transition) -> Transition:
        return rows.replace(reward=rows.reward - self.multiplier * rows.extras[COST])
