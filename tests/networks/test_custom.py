"""Users' Keras models and optimisers train as they would under Keras."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.agents.oracle import BATCH, SEED, make
from tests.helpers import (
    bounded,
    encode_episode,
    live_weights,
    pipeline_of,
    weights,
)
from tests.toys import Follow, Probe
from tfrl.agents import Spec
from tfrl.networks import Adam, Networks, split_fields
from tfrl.optimizers.keras_training import training_mode
from tfrl.runtime.variables import named_variables

layers = keras.layers


def moody(inputs, outputs):
    hidden = layers.Dense(8, "relu", kernel_regularizer="l2", kernel_constraint="non_neg")
    return keras.Sequential(
        [hidden, layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(outputs)]
    )


class Spy(keras.Model):
    """Notes the mode of each call."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.dense = layers.Dense(outputs)
        object.__setattr__(self, "modes", [])

    def call(self, inputs, training=False):
        self.modes.append(bool(training))
        return self.dense(inputs)


def test_only_the_calls_that_learn_are_in_training_mode():
    agent = make("sac", factories={"actor": Spy, "critic": Spy})
    networks = agent.actor, agent.critics[0], agent.target_critics[0]
    for network in networks:
        assert isinstance(network, Spy)
        network.modes.clear()
    agent.act(BATCH.observation, None, SEED, explore=True)
    with training_mode(True):
        agent.update(BATCH, SEED)
    # The critic's second call judges the actor.
    assert [each.modes for each in networks] == [[False, True, True], [True, False], [False]]


@pytest.mark.parametrize("kind", ["kernel_regularizer", "activity_regularizer"])
def test_a_step_is_the_one_that_keras_takes(kind):
    def network(inputs, outputs):
        given = {kind: keras.regularizers.L2(0.3), "kernel_constraint": "unit_norm"}
        hidden = [layers.Dense(4, **given), layers.BatchNormalization()]
        return keras.Sequential([keras.Input((inputs,)), *hidden, layers.Dense(outputs)])

    agent, twin = make("bc", factories={"actor": network}, actor_lr=0.1), network(3, 2)
    twin.set_weights(agent.actor.get_weights())
    twin.compile(keras.optimizers.Adam(0.1), lambda y, x: tf.square(tf.tanh(x) - y))
    for _ in range(3):
        twin.train_on_batch(BATCH.observation, BATCH.action)
        with training_mode(True):
            agent.update(BATCH, SEED)
    # Batch statistics cancel the first bias, whose gradient is then only rounding.
    for index in (0, 2, 3, 5, 6, 7):
        np.testing.assert_allclose(agent.actor.weights[index], twin.weights[index], atol=2e-3)


@pytest.mark.parametrize(
    "agent",
    ["td3", *(pytest.param(a, marks=pytest.mark.long) for a in ("ppo", "brisk"))],
)
@pytest.mark.long
def test_such_layers_resume_exactly(train, tmp_path, agent):
    def copy_as_if_killed(record):
        if record["step"] == 80:
            shutil.copytree(tmp_path / "runs/whole", tmp_path / "runs/broken")

    settings = {"agent": agent, "networks": {"actor": moody, "critic": moody}}
    settings |= {"xla": agent in ("ppo", "brisk"), "optimizers": keras.optimizers.AdamW(0.01)}
    whole = train(run_name="whole", callbacks=[copy_as_if_killed], **settings)
    broken = train(run_name="broken", **settings)
    assert weights(broken.directory) == weights(whole.directory)
    policy = tfrl.load_policy(whole.directory)
    assert policy.values([0.1]) == policy.values([0.1])


def test_targets_follow_the_batch_statistics(trainer):
    run = trainer(agent="ddpg", networks={"critic": moody}, tau=0.5, save_dir=None)
    run.learn(30)
    critics = run.agent.critics[0], run.agent.target_critics[0]
    own, target = (abs(critic.layers[1].moving_mean.numpy()).sum() for critic in critics)
    assert own > target > 0
    assert critics[0].weights[0].numpy().min() >= 0


def test_a_keras_optimiser_or_schedule_takes_the_place_of_the_agents(trainer):
    stopping = keras.optimizers.schedules.PiecewiseConstantDecay([4], [0.1, 0.0])
    own = {"actor": stopping, "critic": keras.optimizers.SGD(0.0)}
    run = trainer(optimizers=own, save_dir=None)
    first = live_weights(run)
    run.learn(20)
    second = live_weights(run)
    run.change(tau=0.1)
    run.learn(5)
    assert first["actor/0"] != second["actor/0"] == live_weights(run)["actor/0"]
    assert first["critics/0/0"] == live_weights(run)["critics/0/0"]
    assert int(run.agent.critic_optimizer.keras_optimizer.iterations.numpy()) == 15
    with pytest.raises(tfrl.UsageError, match="critic_lr has no effect"):
        run.change(critic_lr=0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizers": {"value": keras.optimizers.SGD}}, "roles are actor, critic"),
        ({"optimizers": {"actor": 0.1}}, "takes a Keras optimiser"),
        ({"agent": "ppo", "optimizers": {"actor": keras.optimizers.SGD}}, "have one optimiser"),
        ({"actor_lr": keras.optimizers.schedules.CosineDecay(0.1, 5)}, "as optimizers="),
        ({"share_encoder": True}, "needs images"),
        (
            {"networks": {"critic": lambda *_: keyed({"observation": 1}, 1)}},
            'needs an input "action"',
        ),
        ({"networks": {"actor": lambda *_: keyed({"speed": 1}, 2)}}, "only 'observation' of shape"),
    ],
)
def test_a_mistake_in_them_is_named(trainer, settings, message):
    with pytest.raises(tfrl.UsageError, match=message):
        trainer(**settings)


def keyed(sizes, outputs):
    inputs = {name: keras.Input((size,)) for name, size in sizes.items()}
    return keras.Model(inputs, layers.Dense(outputs)(layers.Concatenate()([*inputs.values()])))


def test_fields_name_every_part_of_a_stacked_observation():
    image = spaces.Box(0, 255, (8, 9, 1), np.uint8)
    arm = spaces.Dict(joints=spaces.Box(-1, 1, (2, 3)), grip=spaces.Discrete(2))
    space = spaces.Dict(speed=spaces.Box(-1, 1, (1,)), camera=image, arm=arm, seed=0)
    pipeline = pipeline_of(space, spaces.Discrete(3), 4, num_stack_frames=2, time_feature=True)
    seen = [space.sample(), space.sample()]
    flat = encode_episode(pipeline, seen, [1, 0, 1])[-1]
    fields = {k: v.numpy()[0] for k, v in split_fields(flat[None], pipeline.spec).items()}
    expected = {
        "camera": np.concatenate([each["camera"] for each in seen], axis=-1),
        "speed": [each["speed"] for each in seen],
        "arm/joints": [each["arm"]["joints"] for each in seen],
        "arm/grip": np.eye(2)[[each["arm"]["grip"] for each in seen]],
        "time": [0.25],
        "action_mask": [1, 0, 1],
    }
    np.testing.assert_equal(fields, expected)


def test_a_network_gets_the_keys_that_it_names(trainer):
    class Named(Follow):
        def __init__(self):
            super().__init__()
            self.observation_space = spaces.Dict(
                noise=spaces.Box(-9, 9, (2,)), aim=self.observation_space
            )

        def observe(self):
            return {"aim": super().observe(), "noise": np.float32([3, 4])}

    networks = {
        "actor": lambda _, outputs: keyed({"aim": 1}, outputs),
        "critic": lambda _, outputs: keyed({"noise": 2, "action": 1}, outputs),
    }
    with trainer(Named, "td3", networks=networks, max_episode_steps=5) as run:
        run.learn(20)
    policy, seen = tfrl.load_policy(run.directory), {"aim": [0.5], "noise": [1, 2]}
    kernel, bias = run.agent.actor.get_weights()
    assert policy(seen) == pytest.approx(np.tanh(0.5 * kernel[0] + bias), abs=1e-6)
    qs = [np.dot([1, 2, -1], k) + b for k, b in (c.get_weights() for c in run.agent.critics)]
    assert policy.values(seen, [-1]) == pytest.approx(np.min(qs), abs=1e-5)


def test_one_encoder_serves_all_networks_and_only_the_critics_train_it():
    spec = Spec(64, bounded(2), images=((8, 8, 1),))
    alone, shared = (make("td3", spec, image_features=4, share_encoder=x) for x in (False, True))

    def kernels(agent):
        found = named_variables(agent).items()
        return [v for name, v in found if v.shape.rank == 4 and "optimizer" not in name]

    assert (len(kernels(alone)), len(kernels(shared))) == (12, 2)
    trained = [
        [sum(each is kernel for each in optimizer._variables) for kernel in kernels(shared)]
        for optimizer in (shared.actor_optimizer, shared.critic_optimizer)
    ]
    assert trained == [[0, 0], [1, 1]]
    pixels = tf.random.stateless_uniform([6, 64], SEED)
    before = kernels(shared)[0].numpy()
    shared.update(BATCH.replace(observation=pixels, next_observation=pixels), SEED)
    assert (kernels(shared)[0].numpy() != before).any()


def test_a_builder_that_an_agent_keeps_does_not_rename_its_networks():
    class Keeping:
        def __init__(self):
            self.networks = Networks([2])
            [self.critic], [self.target] = self.networks.build_with_targets("critic", 1, 1)

    assert {name.split("/")[0] for name in named_variables(Keeping())} == {"critic", "target"}


def test_a_run_does_not_go_on_or_start_another_without_its_own_parts(train, caplog):
    def tanh(inputs, outputs):
        return keras.Sequential([layers.Dense(8, "tanh"), layers.Dense(outputs)])

    schedule = keras.optimizers.schedules.CosineDecay(1e-6, 100)
    run = train(agent="ddpg", networks={"actor": tanh}, optimizers=schedule, max_timesteps=1)
    with pytest.raises(tfrl.RunFolderError, match=r"your own actor .*, optimizers \(CosineDecay"):
        tfrl.Trainer.online(config=run.directory / "config.toml")
    train(agent="ddpg", init_from=run.directory, max_timesteps=1)
    assert "acts otherwise" in caplog.text


def test_an_agent_may_build_its_own_target_and_minimise_inside_its_tape():
    class Own(Probe):
        def __init__(self, spec, config, networks):
            self.critic, self.target = (networks.build("critic", 3, 1) for _ in range(2))
            self.optimizer = Adam([self.critic], 0.1)

    def regularised(inputs, outputs):
        spy = Spy(inputs, outputs)
        spy.dense.kernel_regularizer = keras.regularizers.L2(1.0)
        return spy

    agent = make(Own, factories={"critic": regularised})
    before = agent.critic.weights[0].numpy()
    with training_mode(True), tf.GradientTape() as tape:
        loss = 0 * tf.reduce_sum(agent.critic(BATCH.observation) - agent.target(BATCH.observation))
        agent.optimizer.minimize(loss, tape)
    assert (agent.critic.modes[-1], agent.target.modes[-1]) == (True, False)
    np.testing.assert_allclose(agent.critic.weights[0], before - 0.1 * np.sign(before), atol=1e-3)
