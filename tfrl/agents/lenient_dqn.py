"""Lenient DQN (Palmer et al. 2018, arXiv:1707.04402): independent learners that forgive."""

from __future__ import annotations

import dataclasses
from typing import Literal

from tfrl.agents.base import Agent
from tfrl.agents.configs import AdamConfig, GradientClipConfig, NStepConfig, TargetConfig
from tfrl.agents.lazy import devices, keras, losses, nets, tf
from tfrl.config.fields import option
from tfrl.errors import UsageError
from tfrl.types import ActionSpec, Decision, Player, Spec, Transition

_SCHEDULE_LENGTH = 10_000  # an episode's last steps, which are those that cool
_LARGEST_TABLE = 250_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class LenientDQNConfig(AdamConfig, GradientClipConfig, NStepConfig, TargetConfig):
    """Defaults follow the n-step variant. The letters are the paper's."""

    discount: float = 0.95
    learning_rate: float = option(1e-4, "Adam's learning rate.", above=0, changeable=True)
    max_gradient_norm: float | None = 10.0
    target_update_freq: int = option(
        1, "The target network is updated once in this many updates.", at_least=1
    )
    tau: float = 1e-3
    n_step: int = 5
    negative_errors: Literal["lenient", "hysteretic", "plain"] = option(
        "lenient",
        "Whether negative errors are ignored by chance, scaled down, or learned from like "
        "any other.",
    )
    hysteresis: float = option(
        0.5, "The scale of hysteretic negative errors.", at_least=0, at_most=1, changeable=True
    )
    leniency_scale: float = option(
        2.0, "K: leniency is 1 - exp(-K x temperature).", at_least=0, changeable=True
    )
    state_leniency: bool = option(True, "Take the state's mean temperature, not the action's.")
    exploration_exponent: float = option(
        1.0,
        "xi: the share of random actions is the mean temperature to this power.",
        above=0,
        changeable=True,
    )
    cooling_rate: float = option(
        0.01, "-rho: an episode's last step cools by exp(rho).", at_least=0
    )
    cooling_decay: float = option(
        0.95, "c: each step before it cools by so much less.", at_least=0, at_most=1
    )
    ceiling_decay: float = option(
        0.995, "mu: each episode lowers the temperatures' ceiling by this.", at_least=0, at_most=1
    )
    table_size: int = option(2**15, "The number of states with their own temperature.", at_least=1)
    key_resolution: float = option(
        0.1, "Observations are rounded to this, to tell states apart.", above=0
    )
    simhash_bits: int | None = option(
        None,
        "Tell states apart by the signs of this many random projections, and not by rounding.",
        at_least=1,
        at_most=4096,
    )


class Temperatures:
    """One player's temperatures, with a table and a ceiling for each sub-environment."""

    def __init__(self, spec: Spec, num_envs: int, config: LenientDQNConfig) -> None:
        self._config = config
        self._num_envs = num_envs
        self._actions = spec.action_size
        self._num_features = spec.numbers.stop
        if num_envs * config.table_size * spec.action_size > _LARGEST_TABLE:
            raise UsageError(f"num_envs x table_size x actions exceeds {_LARGEST_TABLE:,}.")

        def variable(value: tf.Tensor) -> tf.Variable:
            return tf.Variable(value, trainable=False)

        self.table = variable(tf.ones([num_envs * config.table_size, spec.action_size]))
        self.ceilings = variable(tf.ones([num_envs]))
        self.visits = variable(tf.zeros([num_envs, _SCHEDULE_LENGTH], tf.int64))  # a ring of cells
        self.lengths = variable(tf.zeros([num_envs], tf.int64))
        if config.simhash_bits:
            normal = keras.initializers.RandomNormal(stddev=1.0)
            self.projection = variable(normal([self._num_features, config.simhash_bits]))

    def rows(self, observation: tf.Tensor) -> tf.Tensor:
        """Each sub-environment's row of the table. States whose hashes collide share one."""
        config, features = self._config, observation[:, : self._num_features]
        if config.simhash_bits:
            key = tf.cast(features @ self.projection > 0, tf.int64)
        else:
            key = tf.cast(tf.round(features / config.key_resolution), tf.int64)
        with tf.device(devices.HOST):  # no GPU has this op
            slot = tf.bitcast(tf.fingerprint(key), tf.int64) % config.table_size
        env = tf.range(tf.shape(features)[0]) % self._num_envs
        return env * config.table_size + tf.cast(slot, tf.int32)

    def visit(self, row: tf.Tensor, action: tf.Tensor, ended: tf.Tensor) -> None:
        """Notes one step of each sub-environment, and cools the episodes that it ends."""
        envs = tf.range(self._num_envs, dtype=tf.int64)
        indices = tf.stack([envs, self.lengths % _SCHEDULE_LENGTH], axis=-1)
        self.visits.scatter_nd_update(indices, tf.cast(row * self._actions + action, tf.int64))
        lengths = self.lengths + 1
        for env in tf.where(ended)[:, 0]:
            self._cool(env, lengths[env])
        self.lengths.assign(tf.where(ended, tf.zeros_like(lengths), lengths))

    def _cool(self, env: tf.Tensor, length: tf.Tensor) -> None:
        """T <- min(ceiling, beta_n T), from the last step (n = 0) backwards."""
        config, ceiling = self._config, self.ceilings[env]
        n = tf.range(tf.minimum(length, _SCHEDULE_LENGTH))
        beta = tf.exp(-config.cooling_rate * config.cooling_decay ** tf.cast(n, tf.float32))
        visited = tf.gather(self.visits.sparse_read(env), (length - 1 - n) % _SCHEDULE_LENGTH)
        # Of several visits to a cell only the first to be handled can meet the ceiling.
        cells, which = tf.unique(visited)
        first = tf.math.unsorted_segment_min(beta, which, tf.size(cells))
        later = tf.math.divide_no_nan(
            tf.math.unsorted_segment_prod(beta, which, tf.size(cells)), first
        )
        indices = tf.stack([cells // self._actions, cells % self._actions], axis=-1)
        cooled = later * tf.minimum(ceiling, first * self.table.gather_nd(indices))
        self.table.scatter_nd_update(indices, cooled)
        self.ceilings.scatter_nd_update([[env]], [config.ceiling_decay * ceiling])


class _Learner:
    """One player's Double DQN, which sees only its own observation, action and reward."""

    def __init__(
        self, player: Player, num_envs: int, config: LenientDQNConfig, networks: nets.Networks
    ) -> None:
        spec = player.spec
        self._columns = tf.constant(player.columns)
        self._config = config
        [self.critic], [self.target_critic] = networks.of_player(spec).build_with_targets(
            "critic",
            spec.observation_size,
            spec.action_size,
            nets.Style(initializer="fan_in_uniform"),
            observes=True,
        )
        self.optimizer = config.adam(
            [self.critic], config.learning_rate, max_gradient_norm=config.max_gradient_norm
        )
        self.temperatures = Temperatures(spec, num_envs, config)

    def act(self, observation: tf.Tensor, seed: tf.Tensor, explore: bool) -> list[tf.Tensor]:
        """Returns the action and, in training, also the state's row and the leniency."""
        config, observation = self._config, self._view(observation)
        q = self.critic(observation)
        if not explore:
            return [nets.greedy(q, observation)]
        row, temperature, mean = self._temperatures_at(observation)
        draws = tf.random.stateless_uniform(tf.shape(q) + [0, 1], seed)  # noqa: RUF005
        at_random = draws[:, :1] < mean[:, None] ** config.exploration_exponent
        action = nets.greedy(tf.where(at_random, draws[:, 1:], q), observation)
        heat = mean if config.state_leniency else nets.pick(temperature, action)
        return [action, row, 1 - tf.exp(-config.leniency_scale * heat)]

    def probabilities_and_q(self, observation: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each action's probability and Q-value, at the first sub-environment's temperatures."""
        observation = self._view(observation)
        _, _, mean = self._temperatures_at(observation)
        epsilon = mean[:, None] ** self._config.exploration_exponent
        q = self.critic(observation)
        return nets.epsilon_greedy_probabilities(q, observation, epsilon), q

    def update(self, batch: Transition, index: int, seed: tf.Tensor) -> tf.Tensor:
        """Takes a gradient step as player `index`. Returns the loss."""
        config, next_observation = self._config, self._view(batch.next_observation)
        next_value = nets.pick(
            self.target_critic(next_observation),
            nets.greedy(self.critic(next_observation), next_observation),
        )
        reward, discount = batch.reward[:, index], batch.extras["discount"]
        target = losses.td_target(reward, batch.terminated, next_value, discount)
        if config.negative_errors == "lenient":
            draws = tf.random.stateless_uniform(tf.shape(target), seed)
            kept = tf.cast(draws >= batch.extras["leniency"][:, index], tf.float32)
        else:
            kept = config.hysteresis if config.negative_errors == "hysteretic" else 1.0
        with tf.GradientTape() as tape:
            q = nets.pick(self.critic(self._view(batch.observation)), batch.action[:, index])
            error = target - q
            loss = losses.huber_loss(tf.where(error > 0, error, kept * error), tf.zeros_like(error))
        self.optimizer.minimize(loss, tape)
        return loss

    def _temperatures_at(self, observation: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The state's row, the temperature of each action there, and their mean."""
        row = self.temperatures.rows(observation)
        temperature = self.temperatures.table.sparse_read(row)
        # Illegal actions never cool, and must not keep their state hot.
        legal = observation[:, -temperature.shape[1] :]
        total = tf.reduce_sum(legal * temperature, -1)
        mean = tf.math.divide_no_nan(total, tf.reduce_sum(legal, -1))
        return row, temperature, mean

    def _view(self, observation: tf.Tensor) -> tf.Tensor:
        """This player's part of the team's observation."""
        return tf.gather(observation, self._columns, axis=1)


class LenientDQN(Agent):
    """While a state is hot, each player explores there and blames bad outcomes on the others."""

    Config = LenientDQNConfig
    defaults = {
        "num_envs": 10,
        "replay_capacity": 500,
        "sample_batch_size": 50,
        "update_interval": 50,
        "num_updates_per_env_step": 0.12,
        "num_random_actions": 0,
        "start_training_timesteps": 0,
        "log_interval": 10_000,
        "eval_interval": 50_000,
        "checkpoint_interval": 100_000,
        "xla": True,
    }
    modes = ("online",)
    action_kinds = ("multi_discrete",)
    reward_per_choice = True
    fresh_in_new_run = ("delayed", "learners/*/temperatures")

    def __init__(self, spec: Spec, config: LenientDQNConfig, networks: nets.Networks) -> None:
        self.config = config
        players = spec.players or _players_who_see_all(spec)
        self.learners = [_Learner(player, spec.num_envs, config, networks) for player in players]
        self.delayed = nets.Every(config.target_update_freq, [])
        self.n_step = config.n_step

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        seeds = zip(self.learners, nets.split_seed(seed, len(self.learners)), strict=True)
        each = [learner.act(observation, its_seed, explore) for learner, its_seed in seeds]
        action, *extras = (tf.stack(parts, axis=-1) for parts in zip(*each, strict=True))
        return Decision(action, state, dict(zip(("row", "leniency"), extras, strict=False)))

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        each = [learner.probabilities_and_q(observation) for learner in self.learners]
        probabilities, q = (tf.concat(parts, axis=-1) for parts in zip(*each, strict=True))
        return {"probabilities": probabilities, "choice_values": q}

    def observe(self, step: Transition) -> None:
        for index, learner in enumerate(self.learners):
            learner.temperatures.visit(
                step.extras["row"][:, index], step.action[:, index], step.ended
            )

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        learners, seeds = self.learners, nets.split_seed(seed, len(self.learners))
        critic_losses = [learner.update(batch, i, seeds[i]) for i, learner in enumerate(learners)]
        targets = [learner.target_critic for learner in learners]
        critics = [learner.critic for learner in learners]
        self.delayed(lambda: nets.move_targets(targets, critics, self.config.tau))
        leniency = tf.reduce_mean(batch.extras["leniency"])
        return {"critic_loss": tf.reduce_mean(critic_losses), "leniency": leniency}


def _players_who_see_all(spec: Spec) -> list[Player]:
    """A player for each branch of a MultiDiscrete action, in a task that is not a team's."""
    players = []
    features = start = spec.numbers.stop
    for size in spec.action_choices:
        player_spec = Spec(features + size, ActionSpec((size,), scalar=True), spec.images)
        players.append(Player(player_spec, (*range(features), *range(start, start + size))))
        start += size
    return players
