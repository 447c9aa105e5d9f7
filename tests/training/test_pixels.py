"""Images, from the environment through replay to a saved policy."""

import keras
import pytest

import tfrl
from tests.agents.cases import quick_settings
from tests.helpers import curves, loop_state, weights
from tests.toys import Spot
from tfrl.runs.checkpoints import load_checkpoint


@pytest.mark.parametrize("name", ["ppo", "a2c", "dqn", "c51", "ddpg", "td3", "sac"])
@pytest.mark.long
def test_each_agent_learns_to_move_toward_the_spot(train, name):
    settings = quick_settings(name) | {"image_features": 16, "discount": 0.0}
    if name in ("ppo", "a2c"):
        settings |= {"learning_rate": 3e-3, "max_timesteps": 3_000, "shared_network": True}
    elif name in ("dqn", "c51"):
        settings |= {"sample_batch_size": 16, "learning_rate": 1e-3}
    else:
        settings |= {
            "sample_batch_size": 16,
            "max_timesteps": 600,
            "actor_lr": 3e-4,
            "critic_lr": 3e-3,
        }
        settings |= {"temperature": 0.01} if name == "sac" else {}
    discrete = name not in ("ddpg", "td3", "sac")
    run = train("Spot-v0", name, env_kwargs={"discrete": discrete}, **settings)
    assert run.summary["last_score"] > 9.5  # of 10
    env = Spot(discrete)
    assert env.step(tfrl.load_policy(run.directory)(env.reset(seed=0)[0]))[1] > 0.9


@pytest.mark.long
def test_an_image_and_the_state_beside_it_are_both_used(train):
    settings = quick_settings("dqn") | {
        "image_features": 8,
        "discount": 0.0,
        "sample_batch_size": 16,
        "max_timesteps": 1_000,
    }
    run = train(
        "Spot-v0", "dqn", env_kwargs={"state": True}, normalize_observations=True, **settings
    )
    assert run.summary["last_score"] == 10


@pytest.mark.long
def test_resume_is_exact_and_checkpoints_hold_each_frame_once(train):
    settings = {"num_stack_frames": 4, "num_envs": 2, "n_step": 2, "image_features": 4}
    whole = train("Spot-v0", "dqn", run_name="whole", **settings)
    train("Spot-v0", "dqn", run_name="broken", max_timesteps=76, **settings)
    broken = train("Spot-v0", "dqn", run_name="broken", **settings)
    assert weights(broken.directory) == weights(whole.directory)
    assert curves(broken.directory) == curves(whole.directory)
    [frames] = [d["frames"] for d in load_checkpoint(whole.directory) if "slots" in d]
    assert frames.nbytes < 2 * 50 * 64


def test_without_its_buffer_a_run_refills_one_and_says_so(train, caplog):
    settings = {"checkpoint_replay": False, "image_features": 4}
    run = train("Spot-v0", "dqn", max_timesteps=40, **settings)
    assert not any("slots" in d or "buffer" in d for d in load_checkpoint(run.directory))
    run = train("Spot-v0", "dqn", **settings)
    assert "no replay buffer" in caplog.text
    assert loop_state(run.directory)["variables"]["updates"] == (40 - 10) + (90 - 50)


def test_an_encoder_of_ones_own_gets_the_stacked_shape(train):
    shapes = []

    def encoder(shape, size):
        shapes.append((shape, size))
        return keras.Sequential(
            [keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(size)]
        )

    train("Spot-v0", "a2c", networks={"encoder": encoder}, num_stack_frames=2, image_features=5)
    assert shapes == [((8, 8, 2), 5)] * 2
