"""TD7 (Fujimoto et al. 2023, arXiv:2306.02451): TD3 on learned embeddings, with priorities."""

from __future__ import annotations

import dataclasses

from tfrl.agents.base import Agent
from tfrl.agents.configs import ActionNoiseConfig, PriorityConfig, SmoothingConfig
from tfrl.agents.lazy import keras, losses, nets, tf
from tfrl.config.fields import option
from tfrl.errors import UsageError
from tfrl.types import Decision, Spec, Transition

_RECORD_DISCOUNT = 0.9
_NO_RECORD = -1e30


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD7Config(ActionNoiseConfig, PriorityConfig, SmoothingConfig):
    """Defaults follow the authors' code."""

    tau: float = 1.0
    target_update_freq: int = option(
        250, "The target networks are updated once in this many updates.", at_least=1
    )
    embedding_size: int = option(
        256,
        "The size of the embeddings of states, and of states with actions.",
        at_least=1,
        at_most=32_768,
        inherited=True,
    )
    encoder_lr: float = option(3e-4, "The encoders' learning rate.", above=0, changeable=True)
    bc_weight: float = option(
        0.0,
        "The weight of behaviour cloning, relative to the mean |Q|.",
        at_least=0,
        changeable=True,
    )
    policy_checkpoints: bool = option(
        True, "Evaluate the policy whose worst trial was best.", inherited=True
    )
    trial_episodes: int = option(
        20, "The most episodes in which one policy is tried, late in the run.", at_least=1
    )
    single_trial_updates: int = option(
        750_000,
        "For this many updates at the start, each policy is tried in one episode only.",
        at_least=0,
    )


def _style(activation: str) -> nets.Style:
    return nets.Style(initializer="fan_in_uniform", activation=activation)


def average_l1_norm(values: tf.Tensor) -> tf.Tensor:
    """The paper's AvgL1Norm: each row divided by its mean absolute value."""
    return values / tf.maximum(tf.reduce_mean(abs(values), axis=-1, keepdims=True), 1e-8)


class _Head:
    """An actor or a critic: a network on its normalised linear input, beside embeddings."""

    def __init__(self, network: keras.Model, input_size: int, width: int) -> None:
        # With no bias, as other layers start, the norm would hide the magnitude of a small input.
        self.linear = nets.Style(output_range=input_size**-0.5).output_layer(width)
        self.network = network
        self.linear.build((None, input_size))
        self.parts = [self.linear, self.network]

    def __call__(self, inputs: tf.Tensor, *embeddings: tf.Tensor) -> tf.Tensor:
        return self.network(tf.concat([average_l1_norm(self.linear(inputs)), *embeddings], -1))


class _Policy:
    """An actor, and the state encoder that it reads."""

    def __init__(self, spec: Spec, width: int, networks: nets.Networks) -> None:
        size = spec.observation_size
        self.encoder = networks.build("state_encoder", size, width, _style("elu"))
        self.actor = _Head(
            networks.build("actor", 2 * width, spec.action_size, _style("relu")), size, width
        )
        self.parts = [self.encoder, *self.actor.parts]

    def embed(self, observation: tf.Tensor) -> tf.Tensor:
        return average_l1_norm(self.encoder(observation))

    def __call__(self, observation: tf.Tensor, state_embedding: tf.Tensor) -> tf.Tensor:
        return tf.tanh(self.actor(observation, state_embedding))


class _Generation:
    """A policy and twin critics, on encoders that stay fixed while those learn."""

    def __init__(self, spec: Spec, width: int, networks: nets.Networks) -> None:
        self.policy = _Policy(spec, width, networks)
        self.pair_encoder = networks.build(
            "pair_encoder", width + spec.action_size, width, _style("elu")
        )
        both = spec.observation_size + spec.action_size
        self.critics = [
            _Head(networks.build("critic", 3 * width, 1, _style("elu")), both, width)
            for _ in range(2)
        ]
        self.critic_parts = [part for critic in self.critics for part in critic.parts]
        self.encoders = [self.policy.encoder, self.pair_encoder]
        self.learners = self.policy.actor.parts + self.critic_parts

    def q(self, observation: tf.Tensor, action: tf.Tensor, zs: tf.Tensor) -> list[tf.Tensor]:
        zsa = self.pair_encoder(tf.concat([zs, action], axis=-1))
        inputs = tf.concat([observation, action], axis=-1)
        return [critic(inputs, zsa, zs)[:, 0] for critic in self.critics]


class _Trials:
    """The paper's policy checkpoints: a candidate is fixed while it plays, and the best kept."""

    def __init__(self, spec: Spec, config: TD7Config, networks: nets.Networks) -> None:
        self._config = config
        self.candidate, self.kept = (
            _Policy(spec, config.embedding_size, networks) for _ in range(2)
        )
        self.returns = tf.Variable(tf.zeros([spec.num_envs]), trainable=False)
        self.fair = tf.Variable(tf.ones([spec.num_envs], tf.bool), trainable=False)  # played whole
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.worst = tf.Variable(tf.float32.max, trainable=False)
        self.record = tf.Variable(_NO_RECORD, trainable=False)
        # Whether trials have become `trial_episodes` long.
        self.at_length = tf.Variable(False, trainable=False)

    def observe(self, step: Transition, current: _Policy, updates: tf.Variable) -> None:
        fair = self.fair & (updates > 0) & ~step.extras["disturbed"]
        returns, counted = self.returns + step.reward, step.ended & fair
        self.returns.assign(tf.where(step.ended, 0.0, returns))
        self.fair.assign(fair | step.ended)
        if tf.reduce_any(counted):
            self.count.assign_add(tf.math.count_nonzero(counted))
            self.worst.assign(tf.reduce_min(tf.where(counted, returns, self.worst)))
            passing = self.worst >= self.record
            complete = ~self.at_length | (self.count >= self._config.trial_episodes)
            if passing & complete:
                self.record.assign(self.worst)
                nets.move_targets(self.kept.parts, self.candidate.parts, 1)
            if ~passing | complete:
                self._next_candidate(current, updates, step.ended)

    def keep_if_untried(self, current: _Policy) -> None:
        """Until a first trial ends, which offline is never, the latest policy is the one kept."""
        if self.record == _NO_RECORD:
            nets.move_targets(self.kept.parts, current.parts, 1)

    def _next_candidate(self, current: _Policy, updates: tf.Variable, ended: tf.Tensor) -> None:
        nets.move_targets(self.candidate.parts, current.parts, 1)
        self.count.assign(0)
        self.worst.assign(tf.float32.max)
        self.fair.assign(ended)
        switching = ~self.at_length & (updates >= self._config.single_trial_updates)
        # The worst of many is lower than one, so the record is eased, whatever its sign.
        eased = self.record - (1 - _RECORD_DISCOUNT) * abs(self.record)
        self.record.assign(tf.where(switching, eased, self.record))
        self.at_length.assign(self.at_length | switching)


class TD7(Agent):
    """Encoders learn to predict the next state's embedding, and actor and critics read them."""

    Config = TD7Config
    defaults = {
        "max_timesteps": 1_000_000,  # past single_trial_updates
        "num_random_actions": 25_000,
        "start_training_timesteps": 25_000,
    }
    offline_defaults = {"max_timesteps": 500_000, "bc_weight": 0.1, "policy_checkpoints": False}
    fresh_in_new_run = (
        "delayed",
        "renewal",
        *(f"trials/{name}" for name in ("returns", "fair", "count", "worst", "record")),
    )

    def __init__(self, spec: Spec, config: TD7Config, networks: nets.Networks) -> None:
        if spec.images:
            raise UsageError("td7 takes no images. td3 does.")
        self.config = config
        width = config.embedding_size
        self.current, self.target = (_Generation(spec, width, networks) for _ in range(2))
        self.encoders = [
            networks.build("state_encoder", spec.observation_size, width, _style("elu")),
            networks.build("pair_encoder", width + spec.action_size, width, _style("elu")),
        ]
        for _ in range(2):  # through both generations
            self._advance_generations(tau=1)
        self.trials = _Trials(spec, config, networks) if config.policy_checkpoints else None
        for policy in (self.trials.candidate, self.trials.kept) if self.trials else ():
            nets.move_targets(policy.parts, self.current.policy.parts, 1)
        self.encoder_optimizer = config.adam(self.encoders, config.encoder_lr)
        self.critic_optimizer = config.adam(self.current.critic_parts, config.critic_lr)
        self.actor_optimizer = config.adam(self.current.policy.actor.parts, config.actor_lr)
        self.delayed = nets.Every(config.actor_update_freq, ["actor_loss"])
        self.renewal = nets.Every(config.target_update_freq, [])
        # The lowest and highest of all targets so far, and those as of the last renewal.
        self.seen_range = tf.Variable([tf.float32.max, tf.float32.min], trainable=False)
        self.allowed_range = tf.Variable([0.0, 0.0], trainable=False)
        self.prioritized = True

    def act(
        self, observation: tf.Tensor, state: tf.Tensor, seed: tf.Tensor, explore: bool
    ) -> Decision:
        policy = self.current.policy
        if self.trials:
            policy = self.trials.candidate if explore else self.trials.kept
        action = policy(observation, policy.embed(observation))
        if explore:
            action = nets.perturb(action, self.config.exploration_noise, seed)
        return Decision(action, state)

    def answer_queries(
        self, observation: tf.Tensor, state: tf.Tensor, action: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        qs = self.current.q(observation, action, self.current.policy.embed(observation))
        return {"action_value": tf.minimum(*qs)}

    def observe(self, step: Transition) -> None:
        if self.trials:
            self.trials.observe(step, self.current.policy, self.critic_optimizer.steps)

    def update(self, batch: Transition, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        encoder_loss = self._update_encoders(batch)
        zs = self.current.policy.embed(batch.observation)
        metrics = self._update_critics(batch, zs, self._targets(batch, seed))
        metrics |= self.delayed(lambda: self._update_actor(batch, zs))
        self.renewal(self._renew)
        return {"encoder_loss": encoder_loss, **metrics}

    def _update_encoders(self, batch: Transition) -> tf.Tensor:
        state_encoder, pair_encoder = self.encoders
        next_zs = average_l1_norm(state_encoder(batch.next_observation))
        with tf.GradientTape() as tape:
            zs = average_l1_norm(state_encoder(batch.observation))
            loss = losses.squared_error(
                pair_encoder(tf.concat([zs, batch.action], axis=-1)), next_zs
            )
        self.encoder_optimizer.minimize(loss, tape)
        return loss

    def _targets(self, batch: Transition, seed: tf.Tensor) -> tf.Tensor:
        config, next_observation = self.config, batch.next_observation
        zs = self.target.policy.embed(next_observation)
        action = self.target.policy(next_observation, zs)
        action = nets.perturb(action, config.target_noise, seed, config.target_noise_clip)
        next_q = tf.minimum(*self.target.q(next_observation, action, zs))
        next_q = tf.clip_by_value(next_q, *tf.unstack(self.allowed_range))
        target = losses.td_target(batch.reward, batch.terminated, next_q, config.discount)
        lowest = tf.reduce_min(tf.minimum(target, self.seen_range[0]))
        highest = tf.reduce_max(tf.maximum(target, self.seen_range[1]))
        self.seen_range.assign([lowest, highest])
        return target

    def _update_critics(
        self, batch: Transition, zs: tf.Tensor, target: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        config, importance = self.config, batch.extras.get("importance")
        with tf.GradientTape() as tape:
            qs = self.current.q(batch.observation, batch.action, zs)
            loss = tf.add_n(
                [
                    losses.prioritized_huber_loss(q, target, importance, config.min_priority)
                    for q in qs
                ]
            )
        self.critic_optimizer.minimize(loss, tape)
        error = tf.maximum(*(abs(q - target) for q in qs))
        priority = losses.lap_priority(error, config.min_priority, config.priority_exponent)
        return {"critic_loss": loss, "priority": priority}

    def _update_actor(self, batch: Transition, zs: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            action = self.current.policy(batch.observation, zs)
            with nets.training_mode(False):
                q = tf.stack(self.current.q(batch.observation, action, zs))
            loss = -tf.reduce_mean(q)
            if weight := self.config.bc_weight:
                loss += (
                    weight * losses.mean_magnitude(q) * losses.squared_error(action, batch.action)
                )
        self.actor_optimizer.minimize(loss, tape)
        return {"actor_loss": loss}

    def _renew(self) -> None:
        self._advance_generations(self.config.tau)
        self.allowed_range.assign(self.seen_range)
        if self.trials:
            self.trials.keep_if_untried(self.current.policy)

    def _advance_generations(self, tau: float) -> None:
        nets.move_targets(self.target.learners, self.current.learners, tau)
        nets.move_targets(self.target.encoders, self.current.encoders, 1)
        nets.move_targets(self.current.encoders, self.encoders, 1)
