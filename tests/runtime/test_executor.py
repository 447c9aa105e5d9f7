"""The fast way to run a step gives the plain one's bits, and gives way to it."""

import pytest
import tensorflow as tf

from tests.helpers import live_weights
from tfrl.runtime import executor


@pytest.mark.parametrize(
    ("agent", "settings"),
    [("td3", {"update_interval": 3}), pytest.param("ppo", {"xla": True}, marks=pytest.mark.long)],
)
@pytest.mark.long
def test_without_the_private_call_training_warns_and_gives_the_same_bits(
    trainer, monkeypatch, caplog, agent, settings
):
    def learn():
        run = trainer(agent=agent, save_dir=None, **settings)
        run.learn(40)
        return live_weights(run)

    fast = learn()
    assert executor.can_pack()

    def missing():
        raise AttributeError("execute")

    with monkeypatch.context() as patch:
        patch.setattr(executor, "_private_calls", missing)
        executor.can_pack.cache_clear()
        plain = learn()
    executor.can_pack.cache_clear()
    assert plain == fast
    assert caplog.text.count("lacks a private call") == 1


def test_only_a_step_without_control_flow_runs_inline():
    def runs_inline(function):
        step = executor.compile_step(function, [tf.TensorSpec([])], [], "inline")
        assert step(-2.0) == [2]
        return "SINGLE_THREADED_EXECUTOR" in step._attributes

    assert runs_inline(lambda x: [-x])
    assert not runs_inline(lambda x: [tf.cond(x < 0, lambda: -x, lambda: x)])
