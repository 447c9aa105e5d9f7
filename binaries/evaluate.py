"""Scores a saved policy in its run's environment.

python -m binaries.evaluate --run_dir=runs/algae-HalfCheetah-v4-seed42 [--eval_episodes=100]
"""

import dataclasses
import json

from tfrl import cli
from tfrl.config import option, options_of, section


@dataclasses.dataclass(frozen=True, kw_only=True)
class OutputFlags:
    """How the scores are shown."""

    json: bool = option(False, "Print one JSON object, with each episode's return.")


def main(argv: list[str]) -> None:
    # This imports TensorFlow, which must wait until `cli.run` has set the process up.
    from tfrl.runs.scoring import ScoringConfig, score_policy

    groups = [(str(ScoringConfig.__doc__), ScoringConfig), ("Output", OutputFlags)]
    cli.show_help_if_asked(argv, __doc__, groups, {})
    given = cli.parse_flags(argv, options_of(ScoringConfig) | options_of(OutputFlags))
    scores = score_policy(section(ScoringConfig, given))
    if given.get("json"):
        print(json.dumps(scores))
        return
    print(f"{scores['env_name']}, policy of step {scores['step']:,}, ", end="")
    print(f"{len(scores['returns'])} episodes")
    print(f"  return          {scores['mean_return']:.1f} +- {scores['std_return']:.1f}")
    print(f"  episode length  {scores['mean_length']:.1f}")
    for name, mean in scores["info"].items():
        print(f"  info/{name}  {mean:.4g}")


if __name__ == "__main__":
    cli.run(main)
