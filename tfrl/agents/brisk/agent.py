"""The networks of `brisk`, and how they act and learn."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.agents.base import Agent
from tfrl.agents.brisk import temperature
from tfrl.agents.brisk.chooser import Chooser
from tfrl.agents.brisk.config import DEFAULTS, OFFLINE_DEFAULTS, BriskConfig, refusal
from tfrl.agents.brisk.correction import BEST_ACTION, Correction, evidence
from tfrl.agents.brisk.head import ATOMS, UNIT, ReturnHead, gaussian
from tfrl.agents.brisk.hint import hints, with_last_rewards
from tfrl.agents.brisk.steps import decayed_rate, minibatches
from tfrl.agents.brisk.support import Support
from tfrl.agents.exploration import Bursts
from tfrl.agents.lazy import keras, nets, normalization, optimizers, replay, tf
from tfrl.errors import UsageError
from tfrl.types import COST, HISTORY, PROPOSAL, Decision, Spec, Transition

_FEW_NUMBERS = 24  # with more in an observation, as on Ant and Humanoid, prediction slows learning
_AVERAGING = 0.04  # the Polyak coefficient of the averaged actor, which is the one evaluated


class Brisk(Agent):
    """Twin categorical (HL-Gauss) critics on normalised returns.

    Continuous actions come from a tanh-Gaussian actor. One discrete choice comes from the critics'
    argmax, and any other discrete part from a `Chooser`.

    Attributes:
        multiplier: The Lagrange multiplier of any costs, which the loop sets. The critics learn the
            rewards less so much of the costs (RCPO, arXiv:1805.11074).
    """

    Config = BriskConfig
    on_discrete = "discrete_cql"
    defaults, offline_defaults = DEFAULTS, OFFLINE_DEFAULTS
    unit_free, concurrent, autograph = True, True, False
    refusal = staticmethod(refusal)
    n_step: int
    fresh_in_new_run = ("bursts", "values/sums", "rewards", "observations/gate", "multiplier")
    action_kinds = ("bounded", "discrete", "multi_discrete", "hybrid", "mixed")

    def __init__(self, spec: Spec, config: BriskConfig, networks: nets.Networks) -> None:
        self.config = config
        self._spec = spec
        choices, self.entries = spec.actions.mask_size, len(spec.actions.bounds)
        self.discrete = spec.action_kind == "discrete"
        if reason := refusal(spec):
            raise UsageError(reason)
        self._hold = config.hold_steps or 1
        self._hints = int(HISTORY in spec.fields and not self.discrete)
        self.n_step = config.steps_summed(self.discrete, HISTORY in spec.fields)
        self.bursts = Bursts(spec, config.burst_timesteps, self._hold)
        self.state_size = self.bursts.state_size + self.entries * (self._hold > 1)
        self.observations = normalization.ObservationStandardizer(spec, config.ignore_outliers)
        self.rewards = normalization.RewardGate() if config.ignore_outliers else None
        assert config.discount is not None
        self.values = normalization.ValueNormalizer(
            spec, config.discount, config.first_return_window
        )
        self.latest = tf.Variable(0.0, trainable=False) if HISTORY in spec.fields else None
        start, stop = spec.present.start, spec.present.stop
        # Or, among hundreds of observed numbers, the critics would hardly notice the action.
        gain = config.action_gain or math.sqrt(max((stop - start) / _FEW_NUMBERS, 1))
        self._head = ReturnHead(choices * self.discrete, gain)
        self.support = None
        if config.max_deviations is not None:
            self.support = Support(spec, config.max_deviations, self.bursts)
        self.correction = self.support or Correction(spec)
        self.multiplier = tf.Variable(0.0, trainable=False) if spec.has_costs else None
        count = 0 if self.discrete or stop - start > _FEW_NUMBERS else stop - start
        self._predicted = slice(start, start + count)
        if self.discrete:
            shape = spec.observation_size, (1 + choices) * ATOMS
        else:
            shape = spec.observation_size + self._hints + choices + self.entries, ATOMS + count
        critic_style = nets.Style(
            initializer="lecun_uniform", output_initializer="fan_in_uniform", spherical=True
        )
        actor_style = nets.Style(initializer="lecun_uniform", output_range=3e-3, spherical=True)
        self.critics, self.target_critics = networks.build_with_targets(
            "critic", *shape, critic_style, count=2, observes=True
        )
        self.average_critics = []
        # On a slow task, the argmax is mostly noise without, and so is a small advantage.
        if (self.discrete and self._hold > 1) or self.correction.gates:
            self.average_critics = networks.build_with_targets(
                "critic", *shape, critic_style, count=2, observes=True
            )[1]
        self.critic_optimizer = self._adam(self.critics, config.critic_lr)
        self.chooser = None
        if choices and not self.discrete:
            [network], [self.average_chooser] = networks.build_with_targets(
                "chooser", spec.observation_size, choices, actor_style, observes=True
            )
            adam = functools.partial(self._adam, first_rate=config.actor_lr)
            self.chooser = Chooser(spec, network, adam, self.correction.prefer)
        if self.entries:
            shape = spec.observation_size + choices, 2 * self.entries
            [self.actor], [self.average_actor] = networks.build_with_targets(
                "actor", *shape, actor_style, observes=True
            )
            self.actor_optimizer = self._adam([self.actor], config.actor_lr)
            self.log_temperature = tf.Variable(math.log(temperature.FIRST), trainable=False)

    def compose_replay(self, config: Any) -> replay.Replay:
        plain = super().compose_replay(config)
        if self._hints:
            fold = functools.partial(with_last_rewards, replay.NStep(config.discount))
            plain = replay.Replay(replay.Uniform(self.n_step + 1), [fold])
        if self.multiplier is None:
            return plain
        return replay.Replay(plain.sampler, [self._penalize, *plain.transforms])

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        raw, observation = observation, self._standardize(observation)
        if not explore:
            return Decision(self._best_action(raw, observation), state)
        is_on_trial = PROPOSAL in self._spec.fields or self._spec.has_costs
        extras = {BEST_ACTION: self._best_action(raw, observation)} if is_on_trial else {}
        epsilon = self.correction.epsilon(self.config.final_epsilon)
        if self.discrete:
            q, state = self.bursts(self._scores(self.critics, observation), state, seed, epsilon)
            return Decision(nets.greedy(q, observation), state, extras)
        state, noise = tf.split(state, [self.bursts.state_size, -1], axis=1)
        seed, actor_seed, *more = nets.split_seed(seed, 3 if self.chooser else 2)
        scores = code = values = observation[:, :0]
        if self.chooser:
            scores = code = self.chooser.explore(observation, more[0])
        if self.chooser and self.correction.gates:  # Most of its draws are its mode.
            draws = tf.random.stateless_uniform([tf.shape(raw)[0], 1], more[0] + 1) < 4 * epsilon
            scores = code = tf.where(draws, code, self.chooser.code(self._choice(observation)))
        if self.entries:
            mean, log_std = gaussian(self.actor, observation, code)
            fresh = tf.random.stateless_normal(tf.shape(mean), actor_seed)
            if self._hold > 1:
                kept = 1 - 1 / self._hold
                fresh = noise = kept * noise + math.sqrt(1 - kept**2) * fresh
            values = tf.tanh(mean + tf.exp(log_std) * fresh)
        action, state = self.bursts(tf.concat([scores, values], 1), state, seed, 0.0)
        parts = []
        if self.chooser:
            scores, action = tf.split(action, [-1, self.entries], axis=1)
            parts.append(self.chooser.best(scores, observation))
            code = self.chooser.code(parts[0])
        action = tf.concat([*parts, self.correction.to_action(raw, code, action)], 1)
        state = tf.concat([state, noise], 1)
        return Decision(tf.cast(action, self._spec.action_dtype), state, extras)

    def _best_action(self, raw: tf.Tensor, observation: tf.Tensor) -> tf.Tensor:
        if self.discrete:
            critics = self.average_critics or self.target_critics
            return nets.greedy(self._scores(critics, observation), observation)
        parts, code = [], None
        if self.chooser:
            parts.append(self._choice(observation))
            code = self.chooser.code(parts[0])
        if self.entries:
            values = tf.tanh(gaussian(self.average_actor, observation, code)[0])
            parts.append(self.correction.to_action(raw, code, values))
        return tf.cast(tf.concat(parts, 1), self._spec.action_dtype)

    def _scores(self, critics: list[keras.Model], observation: tf.Tensor) -> tf.Tensor:
        return self.correction.scores(self._head.values(critics, observation), observation)

    def _choice(self, observation: tf.Tensor) -> tf.Tensor:
        """The averaged chooser's indices or, without evidence for those, the controller's."""
        assert self.chooser
        indices = self.chooser.mode(observation, self.average_chooser)
        if not self.correction.gates:
            return indices
        departs = self._evidence(observation, indices) > self.correction.threshold()
        theirs = self.chooser.best(self.correction.code(observation), observation)
        return tf.where(departs[:, None], indices, theirs)

    def _evidence(self, observation: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        assert self.chooser
        q = []
        for code in self.chooser.code(indices), self.correction.code(observation):
            parts = [0 * observation[:, :1]] * self._hints + [code]  # after an average reward
            if self.entries:
                parts.append(tf.tanh(gaussian(self.average_actor, observation, code)[0]))
            q.append(self._head.values(self.average_critics, observation, tf.concat(parts, 1)))
        return evidence([ours - theirs for ours, theirs in zip(*q, strict=True)])

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        action = self._encode(observation, tf.zeros([1, self._hints]), action)  # an average reward
        observation = self._standardize(observation)
        if not self.discrete:
            q = self._value(self.critics, observation, action)
            return {"action_value": self.values.denormalize(q / UNIT)}
        critics = self.average_critics or self.target_critics
        q = tf.add_n(self._head.values(critics, observation)) / 2
        scores = self._scores(self.critics, observation)
        epsilon = self.bursts.random_probability(self.correction.epsilon(self.config.final_epsilon))
        return {
            "probabilities": nets.epsilon_greedy_probabilities(scores, observation, epsilon),
            "choice_values": self.values.denormalize(q / UNIT),
        }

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
        self.values.update(step, self.bursts.steps)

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
            for share in self.critic_optimizer.split(self.critics)
        ]
        self.fuse(self._end_update)(*rows[:2], target)
        return {"critic_loss": tf.add_n(losses), **metrics}

    def _prepare_batch(self, batch: Transition, noise: tf.Tensor) -> tuple[Any, Any]:
        """Minibatches [steps, size, ...] for the critics, and what `_targets` takes."""
        observation = self._standardize(batch.observation)
        next_observation = self._standardize(batch.next_observation)
        discount = tf.where(batch.terminated, 0.0, batch.extras["discount"])
        reward, afresh = batch.reward, (self.critic_optimizer.steps == 0) & (not self.support)
        if self.rewards:
            reward, afresh = self.rewards(batch, self.n_step), afresh | self.rewards.has_leaked()
        reward = UNIT * self.values.normalize(reward, discount, afresh)
        hint = next_hint = observation[:, :0]
        if self._hints:
            last = batch.extras["last_rewards"]
            hint, next_hint = hints(self.rewards.clip(last) if self.rewards else last)
        next_action = [next_hint, observation[:, :0]]
        if self.chooser:
            next_action[1] = self.chooser.code(
                self.chooser.mode(next_observation, self.chooser.network)
            )
        if self.entries:
            values, _, bonus = self._draw(next_observation, next_action[1], noise)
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

    def _penalize(self, rows: Transition) -> Transition:
        return rows.replace(reward=rows.reward - self.multiplier * rows.extras[COST])

    def _standardize(self, observation: tf.Tensor) -> tf.Tensor:
        if self.latest is not None:  # A plant runs on for longer than any episode of its training.
            is_clock = np.arange(self._spec.observation_size) == self._spec.numbers.stop - 1
            observation = tf.where(is_clock, tf.minimum(observation, self.latest), observation)
        return self.correction.restrict(observation, self.observations(observation))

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

    def _value(
        self, critics: list[keras.Model], observation: tf.Tensor, *parts: tf.Tensor
    ) -> tf.Tensor:
        with nets.training_mode(False):
            return tf.minimum(*self._head.values(critics, observation, tf.concat(parts, 1)))

    def _encode(self, raw: tf.Tensor, hint: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """An action as the critics take it: after any hint, and with a code for its indices."""
        if self.discrete:
            return action
        code, entries = tf.split(tf.cast(action, tf.float32), [-1, self.entries], axis=1)
        code = self.chooser.code(code) if self.chooser else code
        return tf.concat([hint, code, self.correction.from_action(raw, code, entries)], 1)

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
        ends = self.correction.first_entropy(), self.config.final_entropy
        target = temperature.target_entropy(self.entries, age, *ends)
        self.log_temperature.assign_sub(temperature.step(entropy - target, self.entries))
        return tf.stack([loss, entropy, tf.exp(self.log_temperature)])

    def _adam(self, networks: list[keras.Model], first_rate: float) -> optimizers.Adam:
        return self.config.adam(
            networks, lambda _: decayed_rate(first_rate, self.critic_optimizer.steps)
        )
