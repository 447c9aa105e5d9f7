"""The fixed features in which values and propensities are linear."""

import numpy as np

from tfrl.eval.offline.logged_steps import LoggedSteps, row_blocks

_HINGES, _MOST_KNOTS = 96, 8
# Values under a continuous action often follow curved dynamics, which a long log can show.
_FEWEST_UNITS, _MOST_UNITS, _ROWS_A_UNIT = 128, 320, 300
_MOST_PRODUCTS, _MOST_OPTIONS = 120, 100
# Smaller features need larger weights, so the ridge favours a linear fit over a wavy one.
_WAVY = 0.3
_SAMPLE_ROWS = 10_000


class Features:
    """A constant; each number of the state; hinges in each; and a random layer of ReLUs on all.

    The policy's action counts as part of the state, as values jump where that changes. The
    history comes last, and only as it is, since a policy takes it beyond what the log shows.
    """

    def __init__(self, steps: LoggedSteps, seed: int) -> None:
        self._steps, generator = steps, np.random.default_rng(seed)
        sample = steps.state[:: max(len(steps.state) // _SAMPLE_ROWS, 1)]
        self._options = None
        if steps.options:
            options, counts = np.unique(steps.chosen, return_counts=True)
            self._options = options[np.argsort(-counts, kind="stable")[:_MOST_OPTIONS]]
        self._action_scale = 1 / np.maximum(steps.action.std(axis=0), 1e-6)
        self._action_mean = steps.action.mean(axis=0)

        varied = np.flatnonzero([len(np.unique(column)) > 2 for column in sample.T])
        count = min(_HINGES // max(len(varied), 1), _MOST_KNOTS)
        self._hinged = varied.repeat(count)
        self._knots = (
            np.quantile(sample, np.arange(1, count + 1) / (count + 1), axis=0).T[varied].ravel()
        )

        width = sample.shape[1] + self._code(steps.chosen[:1]).shape[1]
        units = 0 if steps.options else len(steps.state) // _ROWS_A_UNIT
        units = min(max(units, _FEWEST_UNITS), _MOST_UNITS)
        self._wavy = _WAVY * units / _FEWEST_UNITS
        # Units that each read a few numbers find the interactions that tables tend to have.
        reads = generator.random((width, units)) < 3 / width
        reads[generator.integers(width, size=units), np.arange(units)] = True
        self._weights = generator.normal(size=reads.shape) * reads / np.sqrt(reads.sum(axis=0))
        self._biases = generator.uniform(-1.5, 0.5, units)

    def now(self, rows: np.ndarray) -> np.ndarray:
        """Those of the rows' states, shape [rows, features]. The first is the constant."""
        steps = self._steps
        return self._of(steps.state[rows], steps.chosen[rows], steps.history[rows])

    def next(self, rows: np.ndarray) -> np.ndarray:
        """Those of the states that follow the rows."""
        steps = self._steps
        return self._of(steps.next_state[rows], steps.next_chosen[rows], steps.next_history[rows])

    def departures(self, rows: np.ndarray) -> np.ndarray:
        """Those of a logged continuous action's advantage, which are 0 at the policy's action."""
        state = self._steps.state[rows]
        here, there = self._code(self._steps.chosen[rows]), self._code(self._steps.action[rows])
        step = there - here
        wavy = self._units(state, there) - self._units(state, here)
        parts = step, there**2 - here**2, self._wavy * _products(state, step), self._wavy * wavy
        return np.hstack(parts)

    def regress(self, targets: np.ndarray, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fits the targets to the states and controls. Gives the fit, and the history's weights."""
        blocks = row_blocks(np.arange(len(targets)))
        gram, moments = np.zeros((2, 1, 1))
        for rows in blocks:
            inputs = np.hstack([controls[rows], self.now(rows)])
            gram, moments = gram + inputs.T @ inputs, moments + inputs.T @ targets[rows]
        ridge = np.where(np.arange(len(gram)) == controls.shape[1], 1e-9, 1)
        weights = np.linalg.solve(gram + np.diag(ridge), moments)
        fit = [np.hstack([controls[rows], self.now(rows)]) @ weights for rows in blocks]
        return np.concatenate(fit), weights[len(weights) - self._steps.history.shape[1] :]

    def _of(self, state: np.ndarray, chosen: np.ndarray, history: np.ndarray) -> np.ndarray:
        code = self._code(chosen)
        hinges = np.maximum(state[:, self._hinged] - self._knots, 0)
        wavy = np.hstack([hinges, self._units(state, code), _products(state, code)])
        return np.hstack([np.ones((len(state), 1)), state, code, self._wavy * wavy, history])

    def _code(self, action: np.ndarray) -> np.ndarray:
        if self._options is None:
            return ((action - self._action_mean) * self._action_scale).clip(-6, 6)
        return 1.0 * (action[:, None] == self._options)

    def _units(self, state: np.ndarray, code: np.ndarray) -> np.ndarray:
        return np.maximum(np.hstack([state, code]) @ self._weights + self._biases, 0)


def _products(state: np.ndarray, code: np.ndarray) -> np.ndarray:
    if state.shape[1] * code.shape[1] > _MOST_PRODUCTS:
        return state[:, :0]
    return (state[:, :, None] * code[:, None]).reshape(len(state), -1)
