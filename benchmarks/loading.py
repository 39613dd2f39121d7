"""The cache's size and the training loader's speed on one core, beside the usual JPEG files read with PIL."""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from measure import best_seconds, data_folder, print_table
from PIL import Image

from actionfuse.configs import StageConfig
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import list_folder
from actionfuse.datamodules.clips import ClipFormat, random_clip
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.sampling import random_box, random_positions
from actionfuse.datamodules.store import StoreSettings

SETTINGS = StoreSettings("pyav", 30.0, 256, 256, 1)
FORM = ClipFormat(("rgb", "flow"))
EVERY = 20


def write_jpeg_files(video: Recording, folder: Path) -> None:
    """The same pictures as a file per frame and flow component, at the quality that OpenCV's extractors write."""
    folder.mkdir()
    for index, image in enumerate(video.frames.read(range(video.frames.count))):
        cv2.imwrite(str(folder / f"img_{index}.jpg"), image[..., ::-1])
    for index, image in enumerate(video.flow.read(range(video.flow.count))):
        for axis, half in zip("xy", np.vsplit(image, 2), strict=True):
            cv2.imwrite(str(folder / f"flow_{axis}_{index}.jpg"), half)


def usual_clip(video: Recording, folder: Path, stage: StageConfig, rng: np.random.Generator) -> list[np.ndarray]:
    """Stays in uint8, which spares it the conversion to float that such loaders also make."""
    frames, width, height = video.frames.count, video.frames.width, video.frames.height
    positions, box = random_positions(frames, stage, rng), random_box(width / height, stage.crop, rng)
    corners = np.round(
        np.array([box.left, box.top, box.left + box.width, box.top + box.height]) * (2 * [width, height])
    )
    flip = rng.random() < 0.5

    def read(name: str) -> np.ndarray:
        image = Image.open(folder / name).crop(tuple(corners)).resize((stage.size,) * 2, Image.Resampling.BILINEAR)
        pixels = np.asarray(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else image)
        return 255 - pixels if flip and "flow_x" in name else pixels

    fields = [min(max(0, min(t - 5, frames - 11)) + step, frames - 2) for t in positions for step in range(10)]
    rgb = np.stack([read(f"img_{t}.jpg").transpose(2, 0, 1) for t in positions])
    return [rgb, np.stack([read(f"flow_{axis}_{t}.jpg") for t in fields for axis in "xy"])]


def compare(videos: list[Recording], folders: list[Path], stage: StageConfig) -> list[str]:
    def ours() -> None:
        for seed, video in enumerate(videos):
            random_clip(video, FORM, stage, True, np.random.default_rng(seed))

    def usual() -> None:
        for seed, (video, folder) in enumerate(zip(videos, folders, strict=True)):
            usual_clip(video, folder, stage, np.random.default_rng(seed))

    seconds = best_seconds({"ours": ours, "usual": usual}, clock=time.process_time)
    rates = [f"{len(videos) / value:.0f}" for value in seconds.values()]
    return [f"{stage.chunks} chunks, {stage.size} px", *rates, f"{seconds['usual'] / seconds['ours']:.1f}x"]


def main() -> None:
    cv2.setNumThreads(1)
    with TemporaryDirectory() as scratch:
        cache = Cache(scratch)
        listed = cache.fill(cache.inspect(list_folder(data_folder() / "hmdb10")[::EVERY]), SETTINGS, FORM.streams)
        videos = [cache.stored(video, SETTINGS, FORM.streams) for video in listed]
        folders = [Path(scratch, str(number)) for number in range(len(videos))]
        for video, folder in zip(videos, folders, strict=True):
            write_jpeg_files(video, folder)
        frames = sum(video.frames.count for video in videos)
        sizes = [sum(video.part(part).size for video in videos) / frames / 1000 for part in FORM.streams]
        title = f"KB per frame at short side 256, every {EVERY}th clip of hmdb10"
        print_table(title, ["frames", "flow", "both"], [[f"{size:.1f}" for size in (*sizes, sum(sizes))]])
        stages = [replace(StageConfig(), chunks=chunks, size=size) for chunks, size in ((1, 224), (8, 224), (3, 112))]
        rows = [compare(videos, folders, stage) for stage in stages]
        print_table(
            "Two-stream training clips per second on one core", ["clip", "ours", "JPEG files, PIL", "ratio"], rows
        )


if __name__ == "__main__":
    main()
