"""Fixed views from worker processes. Threads alone cannot keep a GPU busy: they queue for the interpreter."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from actionfuse.configs import ViewsConfig
from actionfuse.datamodules.clips import Clip, ClipFormat, fixed_views
from actionfuse.datamodules.isolation import Workers
from actionfuse.datamodules.recording import Recording


def views_apart(workers: Workers, recording: Recording, form: ClipFormat, views: ViewsConfig) -> Clip:
    """`fixed_views`, handed over in files: a pipe is too slow, and a container has little shared memory."""
    with TemporaryDirectory() as folder:
        workers.run(_write_views, recording.source, recording, form, views, Path(folder))
        return {stream: np.load(Path(folder, f"{stream}.npy")) for stream in form.streams}


def _write_views(source: Path, recording: Recording, form: ClipFormat, views: ViewsConfig, folder: Path) -> None:
    recording.source = source
    for stream, clips in fixed_views(recording, form, views).items():
        np.save(folder / f"{stream}.npy", clips)
