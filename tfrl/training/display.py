"""What a run shows in the terminal."""

import shlex
import sys
from pathlib import Path

from tqdm import tqdm

from tfrl.runs.metrics import SCORE, Record


class Display:
    """Lines on standard output, above a progress bar on standard error."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet

    def say(self, line: str) -> None:
        """Prints a line without tearing the bar."""
        if not self._quiet:
            tqdm.write(line)
            sys.stdout.flush()

    def opening(self, directory: Path, step: int) -> None:
        """Says where the run is, and first of all whether it resumes."""
        self.say(f"Resuming {directory} at step {step:,}." if step else f"Training in {directory}.")
        self.say(f"Curves: tensorboard --logdir {shlex.quote(str(directory.parent))}")

    def bar(self, step: int, total: int) -> tqdm:
        """A progress bar, redrawn rarely when it goes to a log file."""
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        return tqdm(
            initial=step,
            total=total,
            unit="step",
            disable=self._quiet,
            dynamic_ncols=True,
            mininterval=0.5 if watched else 60,
            maxinterval=60,
            miniters=1,
        )

    def evaluation(self, record: Record) -> None:
        """One line for an evaluation."""
        self.say(
            f"step {record['step']:>9,}   return {record[SCORE]:>9.1f}   "
            f"episode length {record['eval/average episode length']:>6.0f}"
        )
