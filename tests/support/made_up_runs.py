"""Finished runs on made-up features, with no video, cache or network."""

import json
from types import SimpleNamespace

import numpy as np

from actionfuse.configs import compose
from actionfuse.datamodules.sparse_parts import PREVIEW_FRAMES, as_jpeg
from actionfuse.extractors.base import FEATURES
from actionfuse.fusion.fuse import fuse
from actionfuse.plumbing.files import write_arrays
from actionfuse.results.pictures import write_pictures
from actionfuse.results.report import write_report
from actionfuse.run_folder.formats import Record, format_1_traits
from actionfuse.run_folder.identity import storable
from actionfuse.run_folder.run import Run

BRIGHTENING = as_jpeg(np.tile(np.repeat(np.arange(PREVIEW_FRAMES, dtype=np.uint8) * 16, 32)[:, None], (24, 1, 3)))


def made_up_run(
    folder,
    *settings,
    classes=("fall", "sit", "walk"),
    train=30,
    test=12,
    signals=(("looks", 0.35), ("moves", 0.3)),
    width=20,
    group_size=1,
    swapped=(),
    fine_tuned=(),
    own_split=False,
    picture=BRIGHTENING,
):
    """`train` and `test` count videos a class. Each block is its signal times a class's centre, plus unit noise."""
    random, classes = np.random.default_rng(0), sorted(classes)
    truth, number = np.divmod(np.arange(len(classes) * (train + test)), train + test)
    ids = [f"{classes[label]}/{at}.mp4" for label, at in zip(truth, number, strict=True)]
    labels = [classes[(label + (name in swapped)) % len(classes)] for label, name in zip(truth, ids, strict=True)]
    splits = np.select([number >= train, number >= train * (0.5 if fine_tuned else 1)], ["test", "val"], "train")
    groups = [f"{label}-{at // group_size}" for label, at in zip(truth, number, strict=True)]
    videos = {name: {"content": name, "split": s, "group": g} for name, s, g in zip(ids, splits, groups, strict=True)}
    blocks, run = [block for block, _ in signals], Run(folder)
    config = compose(["recipe=frozen", "data.root=my videos", f"blocks=[{','.join(blocks)}]", *settings])
    run.start(Record(storable(config), {}, {}, videos, {}, classes, blocks, [], {}, [], False, own_split, []))
    for at, (block, signal) in enumerate(signals):
        values = signal * random.normal(size=(len(classes), width))[truth] + random.normal(size=(len(ids), width))
        traits = format_1_traits(block, block in fine_tuned) | {"seconds": 10.0 * (at + 1)}
        columns = {"ids": ids, "labels": labels, "splits": splits, "groups": groups, FEATURES + block: values}
        write_arrays(run.features / f"{at}.npz", {"traits": json.dumps({block: traits}), **columns})
    recording = SimpleNamespace(picture=picture.tobytes)
    write_pictures(run, [SimpleNamespace(id=name) for name in ids], dict.fromkeys(ids, recording))
    fuse(run, config.mkl, blocks=blocks)
    write_report(run)
    return run
