"""Tasks for benchmarks, as in --env_name=benchmarks.tasks:CartPoleNoVelocity-v1."""

import gymnasium


def cart_pole_without_velocities() -> gymnasium.Env:
    env = gymnasium.make("CartPole-v1")
    space = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda state: state[::2], space)


gymnasium.register("CartPoleNoVelocity-v1", cart_pole_without_velocities, max_episode_steps=500)
