"""Scores a saved policy in its run's environment or, with --dataset, estimates it from a log.

    python -m binaries.evaluate --run_dir=runs/algae-HalfCheetah-v4-seed42 [--eval_episodes=100]
    python -m binaries.evaluate --run_dir=runs/td3_bc-plant_log-seed42 --dataset=plant_log.csv

With --dataset, the verdict is on the default policy, and the run's kept policies are ranked, unless
--step or --best picks one. --baselines=my_module:rule estimates a rule, with or without a run.
"""

import dataclasses
import json
from typing import Any

from tfrl.commands import cli, process
from tfrl.commands.policy_flags import EstimateConfig, SavedPolicy, ScoringConfig
from tfrl.config.fields import declared_settings, section
from tfrl.config.flags import parse_sections
from tfrl.datasets.sources import ReadingConfig
from tfrl.errors import UsageError

SECTIONS = [ScoringConfig, ReadingConfig, EstimateConfig, cli.OutputFlags]


def main(argv: list[str]) -> None:
    given = parse_sections(argv, __doc__, SECTIONS)
    refuse_idle_flags(given)
    process.set_up_tensorflow_on_host()
    from tfrl.commands.estimate import estimate_policies
    from tfrl.commands.evaluate import score_policy

    if "dataset" in given:
        result, show = estimate_policies(given), show_estimates
    else:
        result, show = score_policy(section(ScoringConfig, given)), show_scores
    if given.get("json"):
        print(json.dumps(result))
    else:
        show(result)


def refuse_idle_flags(given: dict[str, Any]) -> None:
    of_playing = (
        declared_settings(ScoringConfig).keys()
        - declared_settings(SavedPolicy).keys()
        - {"seed", "baselines"}
    )
    of_estimating = declared_settings(ReadingConfig) | declared_settings(EstimateConfig)
    if "dataset" in given:
        if unused := sorted(given.keys() & of_playing):
            raise UsageError(f"An estimate from --dataset plays no episode, so drop --{unused[0]}.")
    elif unused := sorted(given.keys() & of_estimating):
        raise UsageError(f"--{unused[0]} is for an estimate from a log, and needs --dataset.")


def show_scores(result: dict[str, Any]) -> None:
    from tfrl.training.display import return_text

    episodes = f"{count} episodes" if (count := len(result["returns"])) > 1 else "1 episode"
    print(f"{result['env_name']}, policy of step {result['step']:,}, {episodes}")
    mean, deviation = (return_text(result[name]) for name in ("mean_return", "std_return"))
    print(f"  return            {mean} +- {deviation}")
    if "normalized_score" in result:
        print(f"  normalized score  {result['normalized_score']:.1f}")
    print(f"  episode length    {result['mean_length']:.1f}")
    for name, mean in result["info"].items():
        print(f"  {f'info/{name}':16}  {mean:,.6g} at an episode's end")
    for name, own in result["baselines"].items():
        mean, deviation = (return_text(own[name]) for name in ("mean_return", "std_return"))
        print(f"  baseline {name}: return {mean} +- {deviation}")


def show_estimates(result: dict[str, Any]) -> None:
    from tfrl.eval.offline.verdict import Estimate

    def rebuilt(found: dict[str, Any]) -> Estimate:
        return Estimate(**{field.name: found[field.name] for field in dataclasses.fields(Estimate)})

    parts = [f"Baseline {name}\n{rebuilt(each)}" for name, each in result["baselines"].items()]
    if "policies" in result:
        found = rebuilt(result)
        if len(result["policies"]) > 1:
            lines = [
                f"  step {p['step']:>9,}{found.number(p['estimated_return']):>12}   "
                f"{found.number(p['low'])} to {found.number(p['high'])}"
                for p in result["policies"]
            ]
            title = "The run's policies by estimated return, best first, with 95% intervals:"
            parts.append("\n".join([title, *lines]))
        parts.append(f"Policy of step {found.details['step']:,}\n{found}")
    print("\n\n".join(parts))


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
