"""The networks of `brisk`, and how they act."""

from __future__ import annotations

import functools
import math

import numpy as np

from tfrl.agents.base import Agent
from tfrl.agents.brisk import temperature
from tfrl.agents.brisk.chooser import Chooser
from tfrl.agents.brisk.config import BriskConfig, refusal
from tfrl.agents.brisk.correction import BEST_ACTION, Correction, evidence
from tfrl.agents.brisk.head import ATOMS, UNIT, ReturnHead, gaussian
from tfrl.agents.brisk.steps import decayed_rate
from tfrl.agents.brisk.support import Support
from tfrl.agents.exploration import Bursts
from tfrl.agents.lazy import keras, nets, normalization, optimizers, tf
from tfrl.errors import UsageError
from tfrl.types import HISTORY, PROPOSAL, Decision, Spec

_FEW_NUMBERS = 24  # with more in an observation, as on Ant and Humanoid, prediction slows learning


class BriskNetworks(Agent):
    """All of `brisk` but its learning.

    Continuous actions come from a tanh-Gaussian actor. One discrete choice comes from the critics'
    argmax, and any other discrete part from a `Chooser`.
    """

    n_step: int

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

    def _standardize(self, observation: tf.Tensor) -> tf.Tensor:
        if self.latest is not None:  # A plant runs on for longer than any episode of its training.
            is_clock = np.arange(self._spec.observation_size) == self._spec.numbers.stop - 1
            observation = tf.where(is_clock, tf.minimum(observation, self.latest), observation)
        return self.correction.restrict(observation, self.observations(observation))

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

    def _adam(self, networks: list[keras.Model], first_rate: float) -> optimizers.Adam:
        return self.config.adam(
            networks, lambda _: decayed_rate(first_rate, self.critic_optimizer.steps)
        )
