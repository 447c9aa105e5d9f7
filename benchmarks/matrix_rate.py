"""One core's best rate of float32 matrix products, and the SAC speed that it allows.

python -m benchmarks.matrix_rate
"""

import os
import timeit

SIZE = 2_048
SAC_UPDATE_FLOP = 590e6  # on HalfCheetah, with 256x256 networks and batches of 256

if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import numpy as np

    matrix, other = np.ones((2, SIZE, SIZE), np.float32)
    rate = 2 * SIZE**3 / min(timeit.repeat(lambda: matrix @ other, number=1, repeat=10))
    cores = len(os.sched_getaffinity(0))
    print(f"{rate / 1e9:.0f} GFLOP/s a core")
    print(f"On {cores} cores, at most {cores * rate / SAC_UPDATE_FLOP:.0f} SAC updates a second")
