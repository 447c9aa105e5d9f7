"""Acting in NumPy, against TensorFlow."""

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.helpers import STATED_UNITS, loop_state, stored_rows, weights
from tfrl.runtime import actor, numpy_ops
from tfrl.runtime.numpy_graph import Counter, translate

X = np.float32([[0.5, -2, 0, 90], [3, 0.25, -100, 1], [0, 0, 7, 7]])
Y = np.float32([[1, -2, 0, 3], [0, 4, 5, 1], [-1, 2, 0.5, 9]])
UNARY = [tf.abs, tf.exp, tf.math.log, tf.negative, tf.math.rsqrt, tf.sigmoid, tf.sqrt, tf.square]
UNARY += [tf.tanh, tf.nn.elu, tf.nn.relu, tf.nn.softmax, tf.nn.log_softmax, tf.nn.softplus]
BINARY = [tf.add, tf.subtract, tf.multiply, tf.divide, tf.maximum, tf.minimum, tf.equal, tf.less]
BINARY += [tf.less_equal, tf.greater, tf.greater_equal, tf.math.squared_difference]


def every_op(x, y):
    return [
        *(function(x) for function in [*UNARY, tf.zeros_like, tf.shape]),
        *(function(x, y) for function in [*BINARY, tf.math.divide_no_nan]),
        *(tf.reduce_sum(x, 0), tf.reduce_mean(x), tf.reduce_max(x, -1, keepdims=True)),
        *(x[:, ::-1], x[..., None, 1:3], x[-1], x[:, -2], x[:, :0]),
        *tf.split(x, 2, -1),
        *tf.split(x, [1, 0, 3], 1),
        *tf.unstack(x, axis=1),
        *(tf.stack([x, y], -1), tf.concat([x, y], 0), tf.add_n([x, y, y]), tf.where(x > 0, x, -1)),
        tf.one_hot(tf.argmax(y, -1, tf.int32) - 1, 3),
        tf.cast(x, tf.int64),
        (x > 0) & ~(y > 0),
        tf.expand_dims(x, 1),
        tf.fill(tf.shape(x), 2.0),
        tf.nn.bias_add(x[:, :3] @ tf.reshape(y[:3], [3, 4]), y[0]),
    ]


def test_every_op_agrees():
    traced = tf.function(every_op).get_concrete_function(*[tf.TensorSpec([None, 4])] * 2)
    assert {op.type for op in traced.graph.get_operations()} >= numpy_ops._PLAIN.keys()
    graph = translate(traced)
    graph.read_weights()
    for ours, theirs in zip(graph(X, Y), traced(X, Y), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-5, atol=1e-7, strict=True)


def test_ops_agree_on_nan_infinity_empty_axes_and_an_axis_in_a_list():
    def edges(x):
        reductions = tf.reduce_max, tf.reduce_sum, tf.argmax
        return [
            *(reduce(x, axis) for reduce in reductions for axis in (0, 1)),
            *(tf.reduce_max(x[:, :0], 1), tf.reduce_sum(x[:, :0], 1)),
            *(tf.expand_dims(x, [1]), tf.argmax(x > 0, 1)),
        ]

    x = np.random.default_rng(0).choice(np.float32([np.nan, np.inf, -np.inf, 0, -1, 2]), (200, 3))
    traced = tf.function(edges).get_concrete_function(tf.TensorSpec([None, 3]))
    graph = translate(traced)
    graph.read_weights()
    for ours, theirs in zip(graph(x), traced(x), strict=True):
        np.testing.assert_array_equal(ours, theirs.numpy(), strict=True)


@pytest.mark.parametrize("xla", [False, True])
def test_noise_is_tensorflows_own_at_any_count_and_weights_are_read_on_demand(xla):
    weight = tf.Variable(2.0)

    def noisy(count, x):
        return [weight * x + tf.random.stateless_normal(x.shape, tf.stack([7, count]))]

    signature = tf.TensorSpec([], tf.int64), tf.TensorSpec(X.shape)
    graph = translate(tf.function(noisy).get_concrete_function(*signature), Counter(3, xla))
    plain = tf.function(noisy, jit_compile=xla, input_signature=signature)
    for count in (0, 3, 765, 768, 4):
        weight.assign_add(1)
        graph.read_weights()
        np.testing.assert_allclose(graph(count, X), plain(count, X), rtol=1e-6, atol=1e-6)


def test_it_declines_unknown_ops_and_effects():
    count = tf.Variable(0.0)
    functions = tf.sin, lambda x: x + count.assign_add(1), lambda x: tf.matmul(x, x, True)
    for function in [*functions, lambda x: tf.argmax(tf.sqrt(x))]:
        assert translate(tf.function(function).get_concrete_function(tf.TensorSpec([2, 2]))) is None


def test_variables_change_in_the_programs_order_and_reach_tensorflow_on_demand():
    def run(total, last, x):
        before = total.value()
        total.assign_add(x * last)
        last.assign(x)
        total.assign_sub(last / 2)
        return [before, total + last]

    ours, theirs = ([tf.Variable([1.0, 2.0]), tf.Variable([3.0, 4.0])] for _ in range(2))
    traced = tf.function(lambda x: run(*ours, x)).get_concrete_function(tf.TensorSpec([2]))
    graph, given = translate(traced, writes=True), np.zeros(2, np.float32)
    graph.read_weights()
    for row in Y[:, :2]:
        given[:] = row  # one array, as a loop may fill the same again and again
        np.testing.assert_array_equal(graph(given), run(*theirs, row))
    np.testing.assert_array_equal(ours[0], [1, 2])
    graph.write_variables()
    np.testing.assert_array_equal(ours, theirs)


def test_noise_may_wait_for_a_write():
    calls = tf.Variable(0)

    def noisy(count):
        with tf.control_dependencies([calls.assign_add(1)]):
            return [tf.random.stateless_normal([3], tf.stack([7, count]))]

    traced = tf.function(noisy).get_concrete_function(tf.TensorSpec([], tf.int64))
    graph = translate(traced, Counter(1, False), writes=True)
    graph.read_weights()
    np.testing.assert_array_equal(graph(5), traced(tf.constant(5, tf.int64)))


@pytest.mark.parametrize("rows", [None, 70])
def test_a_wide_layer_takes_many_rows(rows):
    layer = keras.layers.Dense(100, bias_initializer=keras.initializers.RandomNormal(seed=0))
    x = np.float32(np.random.default_rng(0).normal(size=(70, 100)))
    wanted = layer(x)
    graph = translate(tf.function(layer).get_concrete_function(tf.TensorSpec([rows, 100])))
    graph.read_weights()
    np.testing.assert_allclose(graph(x)[0], wanted, atol=1e-5)


def sines(inputs, outputs):
    layers = [keras.layers.Dense(4, tf.sin), keras.layers.Dense(outputs)]
    return keras.Sequential([keras.Input((inputs,)), *layers])


@pytest.mark.parametrize(
    ("env", "agent", "settings"),
    [
        ("Pendulum-v1", "ppo", {"normalize_observations": True}),
        ("CartPole-v1", "ppo", {"recurrent": True, "sequence_length": 4}),
        ("CartPole-v1", "brisk", {}),
        ("CartPole-v1", "c51", {"dueling": True, "num_envs": 1}),
        ("Pendulum-v1", "ppo", {"networks": {"actor": sines}}),
    ],
)
@pytest.mark.long
def test_agents_act_as_in_tensorflow(trainer, env, agent, settings):
    run = trainer(env, agent, **settings)
    run.learn(64)
    run.save()
    generator, translates = np.random.default_rng(0), "networks" not in settings
    for graph in (run.policy.graph, tfrl.load_policy(run.directory).graph):
        sizes = run.policy.pipeline.spec.observation_size, graph.state_size
        inputs = [np.float32(generator.normal(size=(9, size))) for size in sizes]
        assert bool(graph.actor()._in_numpy) == translates
        for ours, theirs in zip(graph.actor()(*inputs), graph.act(*inputs), strict=True):
            np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-5, strict=True)


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
@pytest.mark.long
def test_rollouts_in_numpy_train_as_those_in_tensorflow(train, monkeypatch, env):
    made = []
    monkeypatch.setattr(
        actor, "translate", lambda *x, **k: made.append(translate(*x, **k)) or made[-1]
    )
    quick = loop_state(train(env, "ppo", num_envs=2, run_name="quick").directory)["variables"]
    monkeypatch.setattr(actor, "translate", lambda *_, **__: None)
    plain = loop_state(train(env, "ppo", num_envs=2, run_name="plain").directory)["variables"]
    assert made[-1]._drawn
    for name, value in plain.items():
        np.testing.assert_allclose(quick[name], value, rtol=1e-3, atol=1e-5, err_msg=name)


BURSTS = {"update_interval": 80, "num_updates_per_env_step": 0.05, "max_timesteps": 300}
BURSTS |= {"log_interval": 0, "eval_interval": 0, "checkpoint_interval": 0, "eval_episodes": 1}


@pytest.mark.parametrize(
    ("env", "agent", "settings"),
    [
        ("CartPole-v1", "dqn", {"num_envs": 1, "prioritized": True, "epsilon_timesteps": 200}),
        ("Follow-v0", "algae", {"num_envs": 2, "normalize_observations": True}),
        ("benchmarks.tasks:BitFlipping-v0", "dqn", {"num_envs": 3, "hindsight_goals": 4}),
        ("CartPole-v1", "c51", {"num_envs": 4, "native_vector": True}),
    ],
)
@pytest.mark.long
def test_steps_between_updates_are_those_of_tensorflow(train, monkeypatch, env, agent, settings):
    made = []
    monkeypatch.setattr(
        actor, "translate", lambda *x, **k: made.append(translate(*x, **k)) or made[-1]
    )
    quick = train(env, agent, **BURSTS, **settings, run_name="quick").directory
    monkeypatch.setattr(actor, "translate", lambda *_, **__: None)
    plain = train(env, agent, **BURSTS, **settings, run_name="plain").directory
    assert made[-1]._drawn
    for ours, theirs in zip(stored_rows(quick), stored_rows(plain), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    variables = loop_state(quick)["variables"]
    for name, value in loop_state(plain)["variables"].items():
        np.testing.assert_allclose(variables[name], value, rtol=1e-3, atol=1e-5, err_msg=name)


def test_a_simulators_failure_between_updates_loses_no_step(train):
    class Failing(gymnasium.Wrapper):
        left = 150

        def step(self, action):
            Failing.left -= 1
            if not Failing.left:
                raise OSError("lost the connection")
            return self.env.step(action)

    def run(name):
        settings = BURSTS | STATED_UNITS | {"num_envs": 1, "run_name": name}
        return train(lambda: Failing(gymnasium.make("CartPole-v1")), "dqn", **settings).directory

    with pytest.raises(OSError, match="lost the connection"):
        run("broken")
    assert weights(run("broken")) == weights(run("whole"))
