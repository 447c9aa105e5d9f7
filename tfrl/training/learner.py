"""An agent with its seeds and normalisers: raw experience in, decisions and updates out."""

import contextlib
import functools
import logging
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents.construction import build_agent, networks_for, use_custom_optimizers
from tfrl.config.sections import NetworksConfig, NormalizationConfig
from tfrl.config.settings import Settings
from tfrl.errors import NumericalError, UsageError
from tfrl.networks.distributions import uniform_actions
from tfrl.normalization.observations import ObservationNormalizer
from tfrl.normalization.rewards import RewardNormalizer
from tfrl.optimizers.keras_training import training_mode
from tfrl.replay import Prioritized, Replay
from tfrl.replay.experience import Experience, ReplaySpec
from tfrl.runtime.devices import HOST
from tfrl.runtime.executor import call_with_autograph, trace
from tfrl.runtime.seeds import Stream, stream_key
from tfrl.runtime.variables import assign_all, named_variables
from tfrl.training.request import Request
from tfrl.types import COST, Decision, Spec, Transition


class Learner:
    """Experience stays raw in the buffer and is normalised on use, with current statistics.

    Attributes:
        variables: Its own variables and the agent's, by their names in a checkpoint.
        replaced: The roles whose optimiser or learning rate is a custom one.
        settle: Waits for any update that runs in another thread. A loop with one sets it.
    """

    def __init__(
        self, request: Request, spec: Spec, seed: int, scaling: NormalizationConfig, xla: bool
    ) -> None:
        """`seed` is this worker's own. The run's decides the first weights, so all start equal.

        With `xla`, the agent's `update` is compiled by it.
        """
        self._factories, self._optimizers = request.networks, request.optimizers
        self._scaling = scaling
        self.settle: Callable[[], None] = lambda: None
        self.seed, self.xla = seed, xla
        self._keras_training = request.settings.section(NetworksConfig).keras_training
        self.start(request.settings, spec)

    def start(self, settings: Settings, spec: Spec) -> None:
        """Builds an untrained agent, in place of any that it had."""
        agent_class, scaling = settings.agent_class, self._scaling
        config, self.spec = settings.section(agent_class.Config), spec
        for cached in "exploring", "transition_spec":
            vars(self).pop(cached, None)
        # A subclass does not inherit the promise.
        converts = vars(agent_class).get("autograph", True)
        self._call: Callable[..., Any] = call_with_autograph if converts else operator.call
        self.networks = networks_for(agent_class, spec, config, self._factories)
        self.agent = build_agent(agent_class, spec, config, settings.run.seed, self.networks)
        # Seeds are read on the host. But XLA compiles all of an on-policy step for one device.
        with contextlib.nullcontext() if self.agent.on_policy else tf.device(HOST):
            self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.observation_normalizer = ObservationNormalizer(spec, scaling.normalize_observations)
        self.reward_normalizer = RewardNormalizer(
            scaling.normalize_rewards,
            scaling.reward_scale,
            scaling.reward_shift,
            spec.num_envs,
            config.discount,
        )
        self._metric_names: list[str] = []
        self._adopt(config)
        if self.agent.on_policy and self.replay != Replay():
            logging.getLogger(__name__).warning(
                "An on-policy agent gets whole rollouts, so its way of replay has no effect."
            )

    def rebuild(self, config: Any, values: Mapping[str, np.ndarray]) -> None:
        """Runs the agent's constructor again, on the same networks, and gives variables `values`.

        Settings are constants in a traced graph, and an agent may derive others from them.
        """
        self.networks.rewind()
        type(self.agent).__init__(self.agent, self.spec, config, self.networks)
        self._adopt(config)
        fresh = {name: v.numpy() for name, v in self.variables.items() if name not in values}
        assign_all(self.variables, {**fresh, **values})

    def _adopt(self, config: Any) -> None:
        self.replaced = use_custom_optimizers(self._optimizers, self.agent, self.networks)
        self.replay = self.agent.compose_replay(config)
        if not isinstance(self.replay, Replay):
            raise UsageError("compose_replay must return a tfrl.replay.Replay.")
        self.variables = named_variables(
            {
                "agent": self.agent,
                "updates": self.updates,
                "observation_moments": self.observation_normalizer.moments,
                "reward_scaler": self.reward_normalizer,
            }
        )
        self._learn = self._update_agent
        if self.xla:
            self._learn = trace(self._update_agent, jit_compile=not self.agent.concurrent)
        if self.xla and self.agent.concurrent:
            self.compile_parts()

    def compile_parts(self) -> None:
        """Has XLA compile each part that the agent passes through `fuse`."""
        vars(self.agent)["fuse"] = lambda part: trace(
            lambda *arguments: self._call(part, *arguments), jit_compile=True
        )

    @functools.cached_property
    def exploring(self) -> Any:
        """`explore`, traced as a function of the step, one observation and its memory."""
        rows = tf.zeros([1, self.spec.observation_size]), tf.zeros([1, self.agent.state_size])
        explore = trace(lambda step, observation, state: self.explore(observation, state, step))
        return explore.get_concrete_function(tf.constant(0, tf.int64), *rows)

    @functools.cached_property
    def transition_spec(self) -> Transition:
        """The shape and type of one stored transition. Checks what the agent's `act` returns."""
        spec, traced = self.spec, self.exploring
        observation = tf.TensorSpec([spec.observation_size], spec.stored_dtype)
        state = tf.TensorSpec([self.agent.state_size])
        action = tf.TensorSpec(spec.action_shape, spec.action_dtype)
        given = tf.nest.map_structure(
            lambda tensor: tf.TensorSpec(tensor.shape[1:], tensor.dtype), traced.structured_outputs
        )
        if not isinstance(given, Decision) or (given.action, given.state) != (action, state):
            raise UsageError(
                f"{type(self.agent).__name__}.act must return a Decision whose rows are an action "
                f"of {action} and a state of {state}, but gave {given}."
            )
        reward = tf.TensorSpec([len(spec.action_choices)] if self.agent.reward_per_choice else [])
        flag = tf.TensorSpec([], tf.bool)
        extras = {**given.extras, **({COST: tf.TensorSpec([])} if spec.has_costs else {})}
        return Transition(observation, action, reward, observation, flag, flag, extras)

    def replay_spec(self) -> ReplaySpec:
        """Says what the agent wants of replay."""
        needs = self.agent.needs, self.agent.needs_rewards
        return ReplaySpec(self.replay, *needs, self.spec, self.transition_spec, self.seed)

    def show(self, step: Transition) -> None:
        """Has the agent observe a step. A `unit_free` one gets its batches' rewards."""
        if self.agent.unit_free:
            extras = dict(step.extras)
            if "goal_reward" in extras:
                extras["goal_reward"] = self.reward_normalizer(extras["goal_reward"])
            if self.spec.has_costs:
                extras[COST] *= self.reward_normalizer.factor()
            step = step.replace(reward=self.reward_normalizer(step.reward), extras=extras)
        self._call(self.agent.observe, step)

    def update_observation_statistics(self, observations: tf.Tensor) -> None:
        """Shows the normaliser new observations, of shape [T, num_envs, ...]."""
        self.observation_normalizer.update(observations, self.agent.replicas)

    def update_reward_statistics(self, rows: Transition) -> None:
        """Shows the normaliser new transitions, of shape [T, num_envs, ...]."""
        self.reward_normalizer.update(rows, self.agent.replicas)

    def survey(self, rows: Transition) -> None:
        """Shows the agent a block of a data set, as its batches will be."""
        self.agent.survey(self._normalize(rows.map(tf.constant)))

    def prepare(self, sample: Transition, rows: int) -> None:
        """Shows the agent a sample of a data set, as its batches will be."""
        self.agent.prepare(self._normalize(sample).map(np.asarray), rows, self.seed)

    def explore(self, observation: tf.Tensor, state: tf.Tensor, step: tf.Tensor) -> Decision:
        """Returns the agent's decision in training."""
        seed = self._seed(Stream.ACTING, step)
        return self._call(
            self.agent.act, self.observation_normalizer(observation), state, seed, explore=True
        )

    def exploit(self, observation: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the deterministic action and the next state, for evaluation and for users."""
        seed = self._seed(Stream.ACTING, 0)
        decision = self._call(
            self.agent.act, self.observation_normalizer(observation), state, seed, explore=False
        )
        return decision.action, decision.state

    def random_actions(self, observation: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        """Draws the actions of the warm-up."""
        seed = self._seed(Stream.RANDOM_ACTIONS, step)
        with tf.device(HOST):
            return uniform_actions(observation, self.spec, seed)

    def query(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor, seed: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Returns the agent's answers, with values on the rewards' own scale, and a "sample"."""
        observation = self.observation_normalizer(observation)
        answers = dict(self._call(self.agent.answer_queries, observation, state, action))
        scale = self.reward_normalizer.factor()
        for name in answers.keys() - {"probabilities"}:
            answers[name] /= scale
        sample, state, _ = self._call(self.agent.act, observation, state, seed, explore=True)
        return answers | {"sample": sample, "state": state}

    def update(self, batch: Transition) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Updates on a raw batch, and returns the metrics for `name_metrics` and any priorities."""
        with tf.device(HOST):
            count = self.updates.assign_add(1).value()
        return self._learn(batch, self._seed(Stream.UPDATING, count))

    def update_from(
        self,
        sources: Sequence[Experience],
        after: Sequence[tf.Tensor] = (),
        due: bool | None = None,
    ) -> tf.Tensor:
        """Updates on a batch from all sources, which are drawn from once `after` is done.

        `due` may say whether the agent's delayed step is due. It returns the metrics.
        """
        first, *others = (source.draw(after) for source in sources)
        batch = (
            tf.nest.map_structure(lambda *f: tf.concat(f, 0), first, *others) if others else first
        )
        with contextlib.nullcontext() if due is None else self.agent.delayed.foreseen(due):
            metrics, priority = self.update(batch)
        if priority is not None:
            parts = tf.split(priority, [source.batch_size for source in sources])
            for source, part in zip(sources, parts, strict=True):
                source.set_priorities(part)
        return metrics

    def _normalize(self, batch: Transition) -> Transition:
        extras = dict(batch.extras)
        if "initial_observation" in extras:
            extras["initial_observation"] = self.observation_normalizer(
                extras["initial_observation"]
            )
        return batch.replace(
            observation=self.observation_normalizer(batch.observation),
            next_observation=self.observation_normalizer(batch.next_observation),
            reward=self.reward_normalizer(batch.reward),
            extras=extras,
        )

    def _update_agent(
        self, batch: Transition, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        batch = self._normalize(batch)
        with training_mode(self._keras_training):
            metrics = self._call(self.agent.update, batch, seed)
        rule = f"{type(self.agent).__name__}.update must return a dict of scalars"
        if not isinstance(metrics, dict):
            raise UsageError(f"{rule}, not {type(metrics).__name__}.")
        prioritized = isinstance(self.replay.sampler, Prioritized)
        if prioritized and "priority" not in metrics:
            raise UsageError(f'{rule} and, for prioritised replay, a "priority" of shape [B].')
        priority = metrics.pop("priority") if prioritized else None
        for name, value in metrics.items():
            if shape := tuple(tf.convert_to_tensor(value).shape):
                cure = " To draw by it, have compose_replay return Replay(Prioritized())."
                raise UsageError(
                    f"{rule}, but {name} has the shape {shape}.{cure * (name == 'priority')}"
                )
        self._metric_names = list(metrics)
        return tf.stack([tf.cast(value, tf.float32) for value in metrics.values()]), priority

    def name_metrics(self, values: np.ndarray) -> dict[str, float]:
        """Names an update's metrics, which must all be finite."""
        metrics = dict(zip(self._metric_names, values.tolist(), strict=True))
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise NumericalError(
                    f"The agent's {name} became {value}. A lower learning rate, "
                    "or normalised observations and rewards, may help."
                )
        return metrics

    def _seed(self, stream: Stream, counter: tf.Tensor | int) -> tf.Tensor:
        with tf.device(HOST):
            return tf.stack([tf.constant(stream_key(self.seed, stream), tf.int64), counter])
