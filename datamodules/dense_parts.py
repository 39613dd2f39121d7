"""Every frame of a video and its flow, written in one pass and constant memory."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from typing import Any

import cv2
import numpy as np

from actionfuse import motion
from actionfuse.datamodules.jpeg_sequence import JpegWriter
from actionfuse.datamodules.store import FLOW_BOUND, REFERENCE_SIDE, StoreSettings, grey, with_short_side
from actionfuse.plumbing.sealed import Entry
from actionfuse.plumbing.streams import NO_MOTION

QUALITY = {"rgb": 75, "flow": 80}
BATCH = 16

Conversion = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


def write_dense_parts(
    images: Iterator[np.ndarray], entries: Mapping[str, Entry], settings: StoreSettings, note: Mapping[str, Any]
) -> None:
    """Each part has a thread, while this one decodes."""
    conversions = {"rgb": _to_frames(settings), "flow": _to_flow(settings)}
    notes: dict[str, dict[str, Any]] = {part: {"seconds": 0.0} for part in entries}

    def add(part: str, batch: Sequence[np.ndarray]) -> None:
        start = time.thread_time()
        for image in conversions[part](batch):
            writers[part].append(image)
        notes[part]["seconds"] += time.thread_time() - start

    with ExitStack() as stack:
        files = {part: stack.enter_context(entry.writing(notes[part])) for part, entry in entries.items()}
        writers = {part: JpegWriter(file, QUALITY[part]) for part, file in files.items()}
        pool = stack.enter_context(ThreadPoolExecutor(len(entries)))
        batch = list(islice(images, BATCH))
        while batch:
            writing = [pool.submit(add, part, batch) for part in entries]
            batch = list(islice(images, BATCH))
            for each in writing:
                each.result()
        for part, writer in writers.items():
            writer.finish()
            notes[part] |= note


def _to_frames(settings: StoreSettings) -> Conversion:
    return lambda images: [with_short_side(image, settings.frame_size) for image in images]


def _to_flow(settings: StoreSettings) -> Conversion:
    steps_per_pixel = (NO_MOTION - 1) / FLOW_BOUND * REFERENCE_SIDE / settings.flow_size
    greys: list[np.ndarray] = []

    def convert(images: Sequence[np.ndarray]) -> list[np.ndarray]:
        greys[:] = greys[-1:] + [grey(image, settings.flow_size) for image in images]
        steps = (np.vstack(cv2.split(field)) * steps_per_pixel + NO_MOTION for field in motion.tvl1(np.stack(greys)))
        return [field.clip(1, 255).round().astype(np.uint8) for field in steps]

    return convert
