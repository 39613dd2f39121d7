"""A plugin that watches a run from inside. PROBE_DIR gets its notes; PROBE_KILL names the stage at which it dies."""

import os
import signal
from collections import Counter
from pathlib import Path

from actionfuse.datamodules import isolation
from actionfuse.extractors.network import NetworkExtractor
from actionfuse.extractors.weights import weights_digest
from actionfuse.kernels import MKLClassifier
from actionfuse.lightning_module import ActionModule

CALLS = Counter()


def note(line):
    with Path(os.environ["PROBE_DIR"], "notes").open("a") as file:
        file.write(f"{line}\n")


def watch(owner, method, stage, dies_at_call, describe=lambda *_: ""):
    original = getattr(owner, method)

    def watched(*arguments, **options):
        CALLS[stage] += 1
        if os.environ.get("PROBE_KILL") == stage and CALLS[stage] == dies_at_call:
            os.kill(os.getpid(), getattr(signal, os.environ.get("PROBE_SIGNAL", "SIGKILL")))
        result = original(*arguments, **options)
        note(f"{stage} {describe(*arguments)}".strip())
        return result

    setattr(owner, method, watched)


watch(isolation.Workers, "run", "cache", 30)  # the first 22 calls read the headers
watch(ActionModule, "on_train_epoch_end", "training", 3, lambda module: module.current_epoch)
watch(ActionModule, "on_fit_end", "weights", None, lambda module: weights_digest(module.network.state_dict()))
watch(NetworkExtractor, "extract", "export", 9)
watch(MKLClassifier, "fit", "fusion", 2)
