"""MKLClassifier on many samples: time, peak memory, and the accuracy that Nystrom features cost.

python benchmarks/mkl_scale.py nystrom      exact kernels against ever smaller memory budgets
python benchmarks/mkl_scale.py medium       35,700 samples of 51 classes
python benchmarks/mkl_scale.py large        100,000 samples of 100 classes
"""

import argparse
import resource
import sys
import time

import numpy as np
from measure import print_table
from mkl_data import mfeat, synthetic_blocks

from actionfuse.kernels import MKLClassifier

SIZES = {"medium": (35_700, 51), "large": (100_000, 100)}
TEST_SAMPLES = 3000
HEADER = ["memory_gb", "landmarks", "fit seconds", "gap", "test accuracy"]


def fit_and_score(blocks: dict[str, np.ndarray], labels: np.ndarray, fitted: int, model: MKLClassifier) -> list[object]:
    start = time.perf_counter()
    model.fit({name: values[:fitted] for name, values in blocks.items()}, labels[:fitted])
    seconds = time.perf_counter() - start
    accuracy = model.score({name: values[fitted:] for name, values in blocks.items()}, labels[fitted:])
    return [model.memory_gb, model.n_landmarks_ or "exact", f"{seconds:.1f}", f"{model.gap_:.0e}", f"{accuracy:.1%}"]


def cost_of_nystrom() -> None:
    blocks, labels = mfeat()
    order = np.random.default_rng(0).permutation(len(labels))
    digits = {name: values[order] for name, values in blocks.items()}, labels[order]
    for title, data, fitted, budgets in [
        ("mfeat", digits, 1000, [8, 0.03, 0.008, 0.002]),
        ("Synthetic, 20 classes", synthetic_blocks(6000 + TEST_SAMPLES, 20, 3, 2048), 6000, [8, 0.4, 0.1, 0.025]),
    ]:
        rows = [fit_and_score(*data, fitted, MKLClassifier(memory_gb=budget)) for budget in budgets]
        print_table(f"{title}: {fitted:,} training samples", HEADER, rows)


def at_scale(samples: int, classes: int) -> None:
    data = synthetic_blocks(samples + TEST_SAMPLES, classes, blocks=3, width=2048)
    row = fit_and_score(*data, samples, MKLClassifier())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    title = f"{samples:,} samples, {classes} classes, 3 blocks of 2,048"
    print_table(title, [*HEADER, "peak GB, with the data"], [[*row, f"{peak / 1e9:.1f}"]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["nystrom", *SIZES])
    arguments = parser.parse_args()
    if arguments.table == "nystrom":
        cost_of_nystrom()
    else:
        at_scale(*SIZES[arguments.table])


if __name__ == "__main__":
    main()
