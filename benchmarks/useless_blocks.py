"""What a block of noise, or one that has memorised the training labels, costs the fusion of a fine-tuned run.

python benchmarks/useless_blocks.py RUN
"""

import sys

import numpy as np
from measure import print_table

from actionfuse.kernels import MKLClassifier, reuse_kernels
from actionfuse.recognizer import Run, read_features

WIDTH, DRAWS = 512, 3


def main() -> None:
    settings, features = Run.open(sys.argv[1]).config.mkl, read_features(sys.argv[1])
    test, classes = features.splits == "test", np.unique(features.labels, return_inverse=True)[1]
    sides = [reuse_kernels({name: x[rows] for name, x in features.blocks.items()}) for rows in (~test, test)]

    def accuracy(**extra: np.ndarray) -> str:
        learnt, tested = (
            side | {name: x[rows] for name, x in extra.items()} for side, rows in zip(sides, (~test, test), strict=True)
        )
        model = MKLClassifier(kernel=settings.kernels, C=settings.C, weighting="held_out")
        model.fit(
            learnt, features.labels[~test], groups=features.groups[~test], validation=features.splits[~test] == "val"
        )
        return f"{100 * model.score(tested, features.labels[test]):.1f}"

    rows = [["none", accuracy()], ["noise"], ["memorised labels"]]
    for rng in map(np.random.default_rng, range(DRAWS)):
        noise, codes = rng.normal(size=(len(test), WIDTH)), rng.normal(size=(classes.max() + 1, WIDTH))
        rows[1].append(accuracy(extra=noise))
        rows[2].append(accuracy(extra=noise + codes[classes] * (features.splits == "train")[:, None]))
    print_table(
        "Test accuracy with one more block", ["block", "% per draw"], [[name, ", ".join(x)] for name, *x in rows]
    )


if __name__ == "__main__":
    main()
