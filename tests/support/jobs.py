"""Settings for runs that take seconds, and the command line as users call it."""

import subprocess
import sys
from pathlib import Path

import psutil

PLUGIN = Path(__file__).with_name("tiny_net.py")
TRAIN_PY = Path(__file__).parents[2] / "train.py"
SIZES = [
    *("data.frame_size=48", "data.flow_size=48", "data.workers=0", "fisher_components=2"),
    *("train.size=32", "train.chunks=2", "train.batch_size=6", "test.size=32", "test.chunks=2", "test.clips=1"),
]
TINY = [
    *SIZES,
    *(f"plugins=[{PLUGIN}]", "backbone=tiny_net", "recipe=cpu", "blocks=[rgb,flow]", "trainer.accelerator=cpu"),
    *("train.epochs=4", "train.lr=0.02", "train.rgb_lr_factor=1", "trainer.precision=32"),
    *("stages.flow_2d.epochs=0", "train.optimizer=sgd"),
]
RESNET_18 = ["backbone.rgb_depth=18", "backbone.flow_depth=18", "backbone.pretrained=false"]


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            out, err = process.communicate(timeout=300)
        except subprocess.TimeoutExpired:
            # torchrun's workers would outlive it, and slow every later test.
            for each in [*process.children(recursive=True), process]:
                each.kill()
            raise
    return subprocess.CompletedProcess(command, process.returncode, out, err)
