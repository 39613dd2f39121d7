"""The data of the MKL benchmarks."""

import numpy as np
from measure import data_folder

LATENT_WIDTH = 64
ROWS_AT_ONCE = 4096


def synthetic_blocks(samples: int, classes: int, blocks: int, width: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Float16 blocks like a network's features: non-negative, of low intrinsic dimension, with overlapping classes."""
    random = np.random.default_rng(0)
    labels = random.permutation(samples) % classes
    features = {}
    for block, signal in enumerate(np.linspace(0.4, 0.2, blocks) * np.sqrt(3 / blocks)):
        centres = signal * random.standard_normal((classes, LATENT_WIDTH), np.float32)
        mixing = random.standard_normal((LATENT_WIDTH, width), np.float32)
        values = np.empty((samples, width), np.float16)
        for start in range(0, samples, ROWS_AT_ONCE):
            latent = centres[labels[start : start + ROWS_AT_ONCE]].astype(np.float32)
            latent += random.standard_normal(latent.shape, np.float32)
            values[start : start + ROWS_AT_ONCE] = np.maximum(latent @ mixing, 0)
        features[f"block{block}"] = values
    return features, labels


def mfeat() -> tuple[dict[str, np.ndarray], np.ndarray]:
    """UCI Multiple Features (Duin et al. 1998): 2,000 digits in 6 views."""
    folder = data_folder() / "mfeat"
    tables = {path.stem[-3:]: np.loadtxt(path, delimiter=",", skiprows=1) for path in sorted(folder.glob("*.csv"))}
    return {name: table[:, :-1] for name, table in tables.items()}, tables["mor"][:, -1].astype(int)
