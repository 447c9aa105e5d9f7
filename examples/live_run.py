"""What a researcher does in a notebook: each function is one use of a Trainer.

python examples/live_run.py
"""

import keras
import numpy as np

import tfrl

UPRIGHT, HANGING = [1.0, 0.0, 0.0], [-1.0, 0.0, 0.0]


def train_a_little_more(trainer: tfrl.Trainer) -> float:
    trainer.learn(4_000)
    trainer.learn(2_000)
    return trainer.evaluate()["mean_return"]


def see_q_values(trainer: tfrl.Trainer) -> list[float]:
    return [trainer.policy.values(observation, [0.0]) for observation in (UPRIGHT, HANGING)]


def sample_the_policy(trainer: tfrl.Trainer) -> list[np.ndarray]:
    return [trainer.policy.sample(UPRIGHT, seed=seed) for seed in range(3)]


def act_on_a_batch(trainer: tfrl.Trainer) -> np.ndarray:
    return trainer.policy.batch([UPRIGHT, HANGING])


def lower_the_learning_rate(trainer: tfrl.Trainer) -> None:
    trainer.change(actor_lr=1e-4, critic_lr=1e-4)


def log_a_figure(trainer: tfrl.Trainer) -> None:
    trainer.log({"mine/value of standing": trainer.policy.values(UPRIGHT)})


def start_from_an_online_run(trainer: tfrl.Trainer) -> tfrl.Trainer:
    trainer.save()
    heavier = {"env_kwargs": {"g": 12.0}, "init_from": trainer.directory}
    return tfrl.Trainer.online("Pendulum-v1", agent="sac", **heavier)


class Heavier(tfrl.Callback):
    """Moves a curriculum on: pass `callbacks=[Heavier()]`."""

    def on_evaluation(self, trainer: tfrl.Trainer, metrics: dict[str, float]) -> None:
        if metrics["eval/average returns"] > -400:
            self.state["gravity"] = self.state.get("gravity", 10.0) + 0.5
            trainer.envs.set_attr("g", self.state["gravity"])


def with_dropout(inputs: int, outputs: int) -> keras.Model:
    """Uses dropout: pass `networks={"critic": with_dropout}`."""
    hidden = [keras.layers.Dense(64, "relu"), keras.layers.Dropout(0.01)]
    return keras.Sequential([*hidden, keras.layers.Dense(outputs)])


def encoder(inputs: int, features: int) -> keras.Model:
    """Shares an encoder: pass `networks={"encoder": encoder}, share_encoder=True`."""
    return keras.Sequential([keras.layers.Dense(features, "relu")])


if __name__ == "__main__":
    with tfrl.Trainer.online(
        "Pendulum-v1", agent="sac", eval_interval=1_000, callbacks=[Heavier()]
    ) as trainer:
        print("Return:", first_return := train_a_little_more(trainer))
        print("Q-values:", values := see_q_values(trainer))
        print("Samples:", samples := sample_the_policy(trainer))
        print("Actions:", actions := act_on_a_batch(trainer))
        print("Gravity:", gravity := trainer.envs.get_attr("g"))
        lower_the_learning_rate(trainer)
        log_a_figure(trainer)
        with start_from_an_online_run(trainer) as second:
            print("Return under more gravity:", second_return := second.evaluate()["mean_return"])

    own = {"critic": with_dropout, "encoder": encoder}
    with tfrl.Trainer.online(
        "Pendulum-v1", agent="sac", networks=own, share_encoder=True, image_features=64
    ) as shared:
        print("Return with a shared encoder:", shared_return := train_a_little_more(shared))
