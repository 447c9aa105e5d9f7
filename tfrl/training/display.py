"""What a run shows in the terminal."""

import contextlib
import importlib.util
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tfrl.eval.evaluation import SPREAD
from tfrl.types import SCORE, Record


def return_text(value: float) -> str:
    """With more decimals, or an exponent, where a task's returns may all be small."""
    if 0 < abs(value) < 0.01:
        return f"{value:.3g}"
    return f"{value:.{3 if abs(value) < 10 else 1}f}"


def _bar_class() -> Any:
    """In a notebook that has widgets, one that printed lines do not tear."""
    if "ipykernel" in sys.modules and importlib.util.find_spec("ipywidgets"):
        return importlib.import_module("tqdm.auto").tqdm
    return tqdm


class Display:
    """Lines on standard output, above a progress bar on standard error.

    A closed pipe is ignored: Ctrl-C also ends a `tee` behind the command, which must still save.
    """

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._bar: tqdm | None = None

    def say(self, line: str) -> None:
        """Prints a line without tearing the bar."""
        if not self._quiet:
            with contextlib.suppress(BrokenPipeError):
                tqdm.write(line)
                sys.stdout.flush()

    def opening(self, directory: Path | None, step: int, lines: Sequence[str]) -> None:
        """Says where the run is, and first of all whether it resumes."""
        if directory is None:
            self.say("\n".join(["Training without a folder, so nothing is saved.", *lines]))
            return
        self.say(f"Resuming {directory} at step {step:,}." if step else f"Training in {directory}.")
        self.say("\n".join(lines))
        self.say(f"Curves: tensorboard --logdir {shlex.quote(str(directory.parent))}")

    @contextlib.contextmanager
    def bar(self, step: int, total: int) -> Iterator[Callable[[int], None]]:
        """Yields a function that moves a progress bar. A log file sees the bar once a minute."""
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = bar = _bar_class()(
            initial=step,
            total=total,
            unit="step",
            disable=self._quiet,
            dynamic_ncols=True,
            mininterval=0.5 if watched else 60,
            maxinterval=60,
            miniters=1,
        )

        def move_to(step: int) -> None:
            with contextlib.suppress(BrokenPipeError):
                bar.update(min(step, total) - bar.n)

        try:
            yield move_to
        finally:
            with contextlib.suppress(BrokenPipeError):
                bar.close()

    def note(self, record: Record) -> None:
        """Has the bar show the latest return: of training's episodes, or else of an evaluation."""
        latest = record.get("train/returns", record.get(SCORE))
        if self._bar is not None and latest is not None:
            name = "training return" if "train/returns" in record else "return"
            self._bar.set_postfix_str(f"{name} {return_text(latest)}", refresh=False)

    def evaluation(self, record: Record, kept: bool) -> None:
        """One line for an evaluation or, where there is no environment, for the losses."""
        parts = [f"step {record['step']:>9,}"]
        if SCORE not in record:
            parts += ["policy saved"] if kept else []
            parts += [f"{tag[6:]} {value:>9.4g}" for tag, value in record.items() if "loss" in tag]
        else:
            mean, spread = (return_text(record[tag]) for tag in (SCORE, f"eval/{SPREAD}"))
            parts.append(f"return {mean:>9} +- {spread:<7}")
            parts.append(f"episode length {record['eval/average episode length']:>6.0f}")
        success = record.get("eval/info/is_success", record.get("eval/info/success"))
        if success is not None:
            parts.append(f"success {success:>4.0%}")
        if "eval/normalized score" in record:
            parts.append(f"normalized score {record['eval/normalized score']:>6.1f}")
        self.say("   ".join(parts))

    def finished_already(self, directory: Path, summary: dict[str, Any]) -> None:
        """For a command that has nothing left to do."""
        self.closing(f"{directory} has finished already", summary)
        self.say(
            "A larger max_timesteps extends it, or starts anew if a learning-rate schedule "
            "follows that; tfrl.Trainer can lengthen the schedule. --noresume starts a new folder."
        )

    def closing(self, news: str, summary: dict[str, Any]) -> None:
        """Ends a sentence about a finished run with its scores, or with how to estimate them."""
        if summary["last_score"] is None:
            self.say(
                f"{news}: no environment scored it. To estimate it from a log, give "
                "`tfrl evaluate` this folder as --run_dir, and --dataset."
            )
            return
        last, best = (return_text(summary[name]) for name in ("last_score", "best_score"))
        scored = summary["baselines"].items()
        others = ", ".join(f"{name} {return_text(score)}" for name, score in scored)
        self.say(
            f"{news}: last return {last}, best {best} at step {summary['best_step']:,}."
            + (f" Baselines: {others}." if others else "")
            + (f" {summary['collapse']}" if "collapse" in summary else "")
        )
