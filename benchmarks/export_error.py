"""The largest difference between exported policies' actions and the trainer's, over 1,000 steps.

    python -m benchmarks.export_error runs/sac-HalfCheetah-v4-seed0 [more runs]

For runs on `Box` observations whose policies have no memory. The tests cover the other kinds.
"""

import os
import tempfile

import numpy as np

import tfrl
from tfrl.commands import cli


def errors(run_dir: str) -> dict[str, float]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    from tfrl.commands.evaluate import run_task
    from tfrl.commands.export import export_policy
    from tfrl.commands.policy_flags import ExportConfig
    from tfrl.envs.factory import make_env

    config, _ = run_task(ExportConfig(run_dir=run_dir).directory)
    policy, env = tfrl.load_policy(run_dir), make_env(config.env_name, config)
    observations, actions = [env.reset(seed=0)[0]], []
    for _ in range(1_000):
        actions.append(policy(observations[-1]))
        following, _, *ends, _ = env.step(actions[-1])
        observations.append(env.reset()[0] if any(ends) else following)
    batch = np.float32(observations[:-1])
    with tempfile.TemporaryDirectory() as folder:
        for form in ("saved_model", "tflite", "onnx"):
            export_policy(ExportConfig(run_dir=run_dir, format=form, output=f"{folder}/{form}"))
        lite = Interpreter(f"{folder}/tflite").get_signature_runner()
        onnx = onnxruntime.InferenceSession(f"{folder}/onnx")
        played = {
            "ONNX": onnx.run(["action"], {"observations": batch})[0],
            "SavedModel": tf.saved_model.load(f"{folder}/saved_model")(batch),
            "TFLite": lite(observations=batch)["action"],
        }
    return {form: float(np.abs(own - np.array(actions)).max()) for form, own in played.items()}


def main(argv: list[str]) -> None:
    for run_dir in argv[1:]:
        print(run_dir, *(f"{form} {error:.1e}" for form, error in errors(run_dir).items()))


if __name__ == "__main__":
    cli.run(main)
