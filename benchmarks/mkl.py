"""The MKL solver beside the semi-infinite LP, plain libsvm and MKLpy's EasyMKL, on the same kernel matrices.

EasyMKL (GPL) takes part after: pip install --no-deps --target build/peers/mklpy MKLpy cvxopt
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measure import best_seconds, print_table
from mkl_data import mfeat, synthetic_blocks
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from actionfuse.kernels import solve_mkl

PEERS = Path(__file__).resolve().parents[1] / "build" / "peers" / "mklpy"
TIMED_CLASSES = 2


def rbf_kernels(blocks: dict[str, np.ndarray]) -> np.ndarray:
    distances = (euclidean_distances(values.astype(np.float32), squared=True) for values in blocks.values())
    return np.stack([np.exp(-matrix / matrix.mean()) for matrix in distances])


def easy_mkl(kernels: np.ndarray) -> Callable[[np.ndarray], object] | None:
    if not PEERS.exists():
        return None
    sys.path.append(str(PEERS))
    import torch
    from MKLpy.algorithms import EasyMKL

    tensors = list(torch.from_numpy(kernels).double())
    return lambda labels: EasyMKL(lam=0.1).fit(tensors, torch.from_numpy(labels.astype(int)))


def compare(title: str, kernels: np.ndarray, labels: np.ndarray, *, with_easy_mkl: bool = True) -> None:
    classes = len(np.unique(labels))
    solution = solve_mkl(kernels, labels)  # also compiles
    summed = kernels.sum(axis=0, dtype=np.float64) / np.sqrt(len(kernels))
    seconds = best_seconds(
        {
            "ours, p=2": lambda: solve_mkl(kernels, labels),
            "ours, p=1": lambda: solve_mkl(kernels, labels, p=1),
            "libsvm on the summed kernel": lambda: OneVsRestClassifier(SVC(kernel="precomputed")).fit(summed, labels),
        },
    )
    # The slow contenders solve one class after another, so a few classes tell the whole.
    slow = {
        f"SILP on libsvm and HiGHS (from {TIMED_CLASSES} classes)": lambda: [
            solve_mkl(kernels, labels == label, solver="silp") for label in range(TIMED_CLASSES)
        ]
    }
    seconds |= {name: time * classes / TIMED_CLASSES for name, time in best_seconds(slow, rounds=1).items()}
    if with_easy_mkl and (fit := easy_mkl(kernels)):
        seconds["EasyMKL (from 1 class)"] = best_seconds({"": lambda: fit(labels == 0)}, rounds=1)[""] * classes
    print_table(
        f"{title}: {len(labels):,} samples, {classes} classes, {len(kernels)} kernels (our gap: {solution.gap:.0e})",
        ["solver", "seconds", "relative to ours"],
        [[name, f"{time:.3f}", f"{time / seconds['ours, p=2']:.1f}x"] for name, time in seconds.items()],
    )


def main() -> None:
    blocks, labels = synthetic_blocks(3570, classes=51, blocks=3, width=2048)
    compare("HMDB-51's size", rbf_kernels(blocks), labels)
    blocks, labels = synthetic_blocks(3570, classes=51, blocks=20, width=256)
    compare("Many kernels", rbf_kernels(blocks), labels, with_easy_mkl=False)
    blocks, labels = mfeat()
    standardised = {name: (values - values.mean(axis=0)) / values.std(axis=0) for name, values in blocks.items()}
    compare("mfeat", rbf_kernels(standardised), labels)


if __name__ == "__main__":
    main()
