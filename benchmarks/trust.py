"""Whether scores and answers can be trusted, from the features of the runs that `panel.py FOLDER` has kept.

python benchmarks/trust.py FOLDER
"""

import re
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measure import print_table
from panel import SETS
from sklearn.metrics import roc_auc_score

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.encoding import write_video
from actionfuse.datamodules.groups import infer_groups
from actionfuse.datamodules.sketch import sketch_vector
from actionfuse.datamodules.splits import assign_splits
from actionfuse.fusion.final_model import fit_final
from actionfuse.fusion.fitting import SKETCH, Fitter
from actionfuse.kernels import MKLClassifier
from actionfuse.recognizer import Recognizer, Run, read_features
from actionfuse.run_folder.sketches import read_sketches

DRAWS = 3


class Set:
    def __init__(self, folder: Path) -> None:
        self.run, self.features = Run.open(folder), read_features(folder)
        self.sketches = read_sketches(self.run)
        self.looks = np.stack([sketch_vector(self.sketches[name]) for name in self.features.ids])
        self.labels, self.test = self.features.labels, self.features.splits == "test"

    def blocks(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[rows] for name, values in (self.features.blocks | {SKETCH: self.looks}).items()}

    def fit(self, rows: np.ndarray, *, saved: bool = False, **changes: np.ndarray) -> MKLClassifier:
        fitter = Fitter(replace(self.features, **changes), rows, self.run.config.mkl, 0, self.looks)
        return fit_final(fitter, self.run.record.blocks, saved=saved)


def unsure(sets: dict[str, Set]) -> None:
    random, rows = np.random.default_rng(0), []
    clips = [np.full((30, 240, 320, 3), level, np.uint8) for level in (0, 16)]
    clips += [random.integers(256, size=(30, 240, 320, c), dtype=np.uint8).repeat(3 // c, -1) for c in (1, 3)]
    with TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{number}.mp4") for number in range(len(clips))]
        for path, clip in zip(paths, clips, strict=True):
            write_video(path, clip, 30)
        for name, own in sets.items():
            model = MKLClassifier.load(own.run.classifier_file)
            shares = [model.is_unsure(other.blocks(other.test)).mean() for other in sets.values()]
            blank = sum(prediction.unsure for prediction in Recognizer.load(own.run.folder).predict_many(paths))
            rows.append([name, *(f"{100 * share:.0f}" for share in shares), f"{blank} of {len(paths)}"])
    print_table("Unsure, % of test clips", ["trained on", *sets, "black, noise"], rows)


def new_classes(data: Set) -> str:
    areas = []
    for random in map(np.random.default_rng, range(2 * DRAWS)):
        new = np.isin(data.labels, random.choice(np.unique(data.labels), 3, replace=False))
        areas.append(
            roc_auc_score(new[data.test], data.fit(~data.test & ~new, saved=True).novelty(data.blocks(data.test)))
        )
    return f"{np.mean(areas):.2f} ({min(areas):.2f} to {max(areas):.2f})"


def small_class(data: Set, label: str) -> str:
    recalls = []
    for random in map(np.random.default_rng, range(DRAWS)):
        rows = np.isin(data.labels, ["walk", "run"]) & ~data.test
        rows[random.choice(np.flatnonzero((data.labels == label) & ~data.test), 8, replace=False)] = True
        recalls.append(np.mean(data.fit(rows).predict(data.blocks(data.test & (data.labels == label))) == label))
    return ", ".join(f"{recall:.2f}" for recall in recalls)


def swapped_labels(data: Set) -> str:
    random, labels = np.random.default_rng(0), data.labels[~data.test].copy()
    swapped = random.choice(len(labels), len(labels) // 20, replace=False)
    labels[swapped] = [random.choice(np.setdiff1d(labels, label)) for label in labels[swapped]]
    every = data.labels.copy()
    every[~data.test] = labels
    model = data.fit(~data.test, labels=every)
    order = np.argsort(model.held_out_proba_[np.arange(len(labels)), np.searchsorted(model.classes_, labels)])
    return f"{np.isin(swapped, order[: len(labels) // 10]).mean():.0%}"


def own_split(data: Set, *, anonymous: bool) -> str:
    sources = [re.sub(r"_\w_[cn]m_np\d+_\w\w_\w\w\w_\d+\.mp4$", "", name) for name in data.features.ids]
    names = [f"{number}.mp4" for number in np.random.default_rng(0).permutation(len(sources))]
    videos = [
        Video(name, "", label, name if anonymous else Path(source).name.removesuffix(f"_{label}"), digest=name)
        for name, label, source in zip(names, data.labels.tolist(), sources, strict=True)
    ]
    videos = infer_groups(videos, dict(zip(names, map(data.sketches.get, data.features.ids), strict=True)))[0]
    scores = []
    for seed in range(DRAWS):
        test = np.array(
            [v.split == "test" for v in assign_splits(videos, test_fraction=0.2, val_fraction=0.2, seed=seed)]
        )
        model = data.fit(~test, groups=np.array([video.group for video in videos]))
        scores.append(100 * model.score(data.blocks(test), data.labels[test]))
    return f"{np.mean(scores):.1f}"


def main(folder: Path) -> None:
    sets = {name: Set(folder / name) for name in SETS}
    unsure(sets)
    data = sets["hmdb10"]
    rows = [
        ["3 classes left out: AUROC of novelty", new_classes(data)],
        *(
            [f"recall of 8 clips of {label} among walk and run", small_class(data, label)]
            for label in ("fall_floor", "hit", "push")
        ),
        ["of 5% swapped labels, in the first 10% to review", swapped_labels(data)],
        ["our own split by true sources, accuracy in %", own_split(data, anonymous=False)],
        ["the same with anonymous file names", own_split(data, anonymous=True)],
    ]
    print_table("hmdb10", ["", ""], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
