"""DDPG with a Gumbel-softmax actor learns tic-tac-toe, and never makes an illegal move.

python examples/tic_tac_toe.py                                 # against a random player
python examples/tic_tac_toe.py --opponent=runs/tic-tac-toe-0   # against an earlier policy
"""

import argparse
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import tfrl

CELLS = np.arange(9).reshape(3, 3)
LINES = np.array([*CELLS, *CELLS.T, CELLS.diagonal(), np.fliplr(CELLS).diagonal()])


class TicTacToe(gymnasium.Env):
    """The board holds 1 for the agent's marks and -1 for the opponent's. A coin says who begins."""

    observation_space = spaces.Box(-1, 1, (9,))
    action_space = spaces.Discrete(9)

    def __init__(self, opponent: str | None = None) -> None:
        self.opponent = tfrl.load_policy(opponent) if opponent else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = np.zeros(9, np.float32)
        if self.np_random.random() < 0.5:
            self.board[self.np_random.integers(9)] = -1  # at random, so that games differ
        return self.board.copy(), {"action_mask": self.board == 0}

    def step(self, action):
        if self.board[action]:
            raise ValueError(f"The cell {action} is taken.")
        self.board[action] = 1
        if not self.over():
            self.board[self.reply()] = -1
        info = {"action_mask": self.board == 0, "won": self.winner() == 1}
        return self.board.copy(), self.winner(), self.over(), False, info

    def reply(self) -> int:
        if self.opponent:
            return self.opponent(-self.board, action_mask=self.board == 0)
        return self.np_random.choice(np.flatnonzero(self.board == 0))

    def winner(self) -> float:
        sums = self.board[LINES].sum(axis=1)
        return float(3 in sums) - float(-3 in sums)

    def over(self) -> bool:
        return bool(self.winner() or self.board.all())


def share_won(run_dir: Path, opponent: str | None, games: int = 1_000) -> float:
    policy, env, wins = tfrl.load_policy(run_dir), TicTacToe(opponent), 0
    for game in range(games):
        (board, info), over = env.reset(seed=1_000_000 + game), False
        while not over:
            board, _, over, _, info = env.step(policy(board, action_mask=info["action_mask"]))
        wins += info["won"]
    return wins / games


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opponent", help="a run's folder")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=20_000)
    flags = parser.parse_args()
    against = f"-against-{Path(flags.opponent).name}" if flags.opponent else ""
    run = tfrl.train_online(
        TicTacToe,
        env_kwargs={"opponent": flags.opponent},
        agent="ddpg",
        run_name=f"tic-tac-toe-{flags.seed}{against}",
        seed=flags.seed,
        max_timesteps=flags.steps,
        num_random_actions=2_000,
        start_training_timesteps=1_000,
        hidden_sizes=[64, 64],
        sample_batch_size=128,
        discount=0.9,
        actor_lr=1e-3,
        critic_lr=3e-3,
        tau=0.02,
        output_penalty=3e-3,
        eval_episodes=100,
    )
    print(f"Won {share_won(run.directory, flags.opponent):.1%} of 1,000 games.")
