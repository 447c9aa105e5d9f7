"""Scores a saved policy in its run's environment or, with --dataset, estimates it from a log.

    python -m binaries.evaluate --run_dir=runs/algae-HalfCheetah-v4-seed42 [--eval_episodes=100]
    python -m binaries.evaluate --run_dir=runs/brisk-plant_log-seed42 --dataset=plant_log.csv

--conditions and --plot make an acceptance test, which `report` puts on one page.

With --dataset, the verdict is on the default policy, and the run's kept policies are ranked, unless
--step or --best picks one. --baselines=my_module:rule estimates a rule, with or without a run.
"""

import json

from tfrl.commands import cli, process
from tfrl.commands.policy_flags import EstimateConfig, ScoringConfig, refuse_unused_flags
from tfrl.config.fields import section
from tfrl.config.flags import parse_sections
from tfrl.datasets.sources import ReadingConfig

SECTIONS = [ScoringConfig, ReadingConfig, EstimateConfig, cli.OutputFlags]


def main(argv: list[str]) -> None:
    given = parse_sections(argv, __doc__, SECTIONS)
    refuse_unused_flags(given)
    process.set_up_tensorflow_on_host()
    from tfrl.commands import estimate, evaluate

    if "dataset" in given:
        result, print_text = estimate.estimate_policies(given), estimate.print_estimates
    else:
        config = section(ScoringConfig, given)
        result, print_text = evaluate.score_policy(config), evaluate.print_scores
    if given.get("json"):
        print(json.dumps(result))
    else:
        print_text(result)


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
