"""The commands that the results suggest, quoted so that a shell takes them as they are shown."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from actionfuse.configs import Config, InputError, compose
from actionfuse.configs.composition import is_text
from actionfuse.run_folder.identity import flattened, storable
from actionfuse.run_folder.run import Run


def on_run(verb: str, run: Run, *more: str) -> str:
    """The path is absolute, since a report is read from anywhere."""
    return shlex.join(["actionfuse", verb, str(run.folder.absolute()), *more])


def predict_command(run: Run) -> str:
    config, used = run.config, run.metrics.get("blocks_used", run.record.blocks)
    extras = [word for file in config.plugins for word in ("--plugin", file)]
    extras += [word for name in config.features if name in used for word in ("--features", f"{name}=FILE")]
    return on_run("predict", run, "VIDEO", *["--timeline"] * run.is_timeline, *extras)


def refit_command(run: Run, blocks: Sequence[str]) -> str:
    return on_run("refit", run, _setting("blocks", list(blocks)))


def train_command(run: Run, blocks: Sequence[str] | None = None) -> str | None:
    """The run's settings, into a new folder. None if arguments cannot say them, as a program's may be."""
    config = replace(_narrowed(run.config, blocks) if blocks else run.config, output_dir=None)
    wanted = flattened(storable(config))
    words = [f"recipe={config.recipe}", f"data={config.data.name}", f"backbone={config.backbone['name']}"]
    words += [_setting(key, wanted[key]) for key in ("data.root", "plugins") if wanted[key]]
    try:
        reached = compose(words)
        wanted |= {f"backbone.{key}": None for key in reached.backbone if key not in config.backbone}  # an older run
        # `train.x` also takes x from every stage, so what the stages need shows only in the second round.
        for _ in range(2):
            now = flattened(storable(reached))
            lost = [f"train.{key.split('.', 2)[2]}" for key in now if key not in wanted and key.startswith("stages.")]
            keys = [key for key in wanted if key in lost or key not in now or now[key] != wanted[key]]
            more = [_setting(key, wanted[key]) for key in keys]
            words += more
            reached = compose(words) if more else reached
    except InputError:
        return None
    return shlex.join(["actionfuse", "train", *words]) if flattened(storable(reached)) == wanted else None


def _narrowed(config: Config, blocks: Sequence[str]) -> Config:
    """Own features would bring a dropped block back, and training refuses a kernel for a block that it lacks."""
    features = {block: file for block, file in config.features.items() if block in blocks}
    named = {*blocks, "idt"}  # the paper's settings name it, and no argument can take that back
    kernels = {block: kernel for block, kernel in config.mkl.kernels.items() if block in named}
    return replace(config, blocks=list(blocks), features=features, mkl=replace(config.mkl, kernels=kernels))


def _setting(key: str, value: Any) -> str:
    return f"{key}={value if is_text(key) and value else _literal(value)}"


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z/][\w/:.-]*", value, re.ASCII):
        return value
    return json.dumps(value, ensure_ascii=False)
