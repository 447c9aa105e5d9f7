"""One batch, and an agent's networks in NumPy, to write its losses out with."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import bounded, discrete
from tfrl.agents import Spec, Transition
from tfrl.agents.catalogue import find_agent
from tfrl.agents.construction import build_agent, networks_for
from tfrl.networks import Adam

SEED = tf.constant([1, 2], tf.int64)
NOISE = 0.7  # what every normal draw gives under the `losses` fixture
GENERATOR = np.random.default_rng(0)
S, S2, S0 = GENERATOR.normal(size=(3, 6, 3)).astype(np.float32)
A, A2 = GENERATOR.uniform(-1, 1, (2, 6, 2)).astype(np.float32)
R = GENERATOR.normal(size=6).astype(np.float32)
M = np.array([1, 0, 1, 1, 0, 1])
ENDED = np.array([1, 1, 0, 0, 1, 0], bool)  # row 0 is a time limit
BATCH = tf.nest.map_structure(
    tf.constant,
    Transition(S, A, R, S2, M == 0, ENDED, {"initial_observation": S0, "next_action": A2}),
)
DISCRETE = Spec(7, discrete(4))
CHOSEN = np.int32([0, 3, 1, 1, 2, 0])
LEGAL = np.eye(4, dtype=bool)[CHOSEN] | (GENERATOR.random((6, 4)) < 0.5)
LEGAL2 = LEGAL[::-1]
DISCOUNTS = np.float32([0.9, 0.9, 0.81, 0.9, 0.729, 0.9])
DISCRETE_BATCH = BATCH.replace(
    observation=np.c_[S, LEGAL],
    action=CHOSEN,
    next_observation=np.c_[S2, LEGAL2],
    extras={"discount": DISCOUNTS},
).map(tf.constant)


def make(name, spec=None, factories=None, **settings):
    agent_class = find_agent(name)
    config = agent_class.Config(**({"hidden_sizes": (5,), "discount": 0.9} | settings))
    spec = spec or Spec(3, bounded(2))
    return build_agent(
        agent_class, spec, config, 0, networks_for(agent_class, spec, config, factories)
    )


class Losses:
    """Runs one update with no gradient step, and keeps the gradients and the weights it saw."""

    def __init__(self, agent, monkeypatch, batch=BATCH):
        generator = np.random.default_rng(1)
        models = [m for v in vars(agent).values() for m in (v if isinstance(v, list) else [v])]
        self.weights = {}
        for model in filter(lambda m: isinstance(m, keras.Model), models):
            # Also so that targets differ from their networks.
            model.set_weights([generator.normal(0, 0.5, w.shape) for w in model.get_weights()])
            self.weights[model] = [w.astype(float) for w in model.get_weights()]
        self.gradients = {}

        def record(optimizer, loss, tape):
            self.gradients[optimizer] = tape.gradient(loss, optimizer._variables)

        monkeypatch.setattr(Adam, "minimize", record)
        monkeypatch.setattr(tf.random, "stateless_normal", lambda shape, _: tf.fill(shape, NOISE))
        self.metrics = {name: float(value) for name, value in agent.update(batch, SEED).items()}

    def net(self, model, *inputs):
        w1, b1, *norm, w2, b2 = self.weights[model]
        h = np.maximum(np.hstack(inputs) @ w1 + b1, 0)
        if norm:
            h = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-5)
            h = h * norm[0] + norm[1]
        return (h @ w2 + b2).squeeze()

    def sample(self, actor, s, squash=lambda h: h.clip(-20, 2)):
        mean, h = np.split(self.net(actor, s), 2, axis=1)
        action = np.tanh(mean + np.exp(squash(h)) * NOISE)
        log_prob = -(NOISE**2) / 2 - squash(h) - np.log(2 * np.pi) / 2 - np.log(1 - action**2)
        return action, log_prob.sum(axis=1)

    def check(self, name, formula, model, optimizer):
        """The loss, and its gradient in the model's first kernel by central differences."""
        assert self.metrics[name] == pytest.approx(formula(), rel=1e-4, abs=1e-5)
        kernel = self.weights[model][0]
        expected = np.zeros_like(kernel)
        for index in np.ndindex(kernel.shape):
            for change, sign in [(1e-6, 1), (-2e-6, -1), (1e-6, 0)]:
                kernel[index] += change
                expected[index] += sign * formula() / 2e-6
        np.testing.assert_allclose(self.gradients[optimizer][0], expected, rtol=2e-3, atol=2e-5)
