"""Trains TD3 with custom Keras critics.

python examples/own_networks.py
"""

import keras

import tfrl


def residual_critic(input_size: int, output_size: int) -> keras.Model:
    inputs = keras.Input((input_size,))
    hidden = keras.layers.Dense(64)(inputs)
    hidden += keras.layers.Dense(64, "relu")(keras.layers.LayerNormalization()(hidden))
    return keras.Model(inputs, keras.layers.Dense(output_size)(keras.activations.relu(hidden)))


if __name__ == "__main__":
    tfrl.train_online(
        "Pendulum-v1",
        agent="td3",
        networks={"critic": residual_critic},
        run_name="residual-critic",  # a run with custom networks resumes only by name
        max_timesteps=8_000,
    )
