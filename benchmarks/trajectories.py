"""Dense trajectories on one core: speed, agreement with the original program, and what is left of camera motion.

The original needs OpenCV 2.4 with SURF, so a yardstick stands in for it. On these clips the original, without its
SURF step, took 4.05 times as long as OpenCV's Farnebäck flow over all frames, and found 149,432 trajectories.
"""

import time
from itertools import pairwise
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from measure import best_seconds, data_folder, panel_clips, print_table
from threadpoolctl import threadpool_limits

from actionfuse.configs import DataConfig
from actionfuse.datamodules import read_video
from actionfuse.datamodules.store import with_short_side
from actionfuse.motion import FisherEncoder, Trajectories, dense_trajectories
from actionfuse.motion.trajectories import DESCRIPTOR_SIZES

ORIGINAL_IN_YARDSTICKS = 4.05
ORIGINAL_COUNT = 149_432


def read_grey(path: Path) -> np.ndarray:
    return np.stack([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in read_video(path)])


def time_clip(clip: np.ndarray) -> tuple[dict[str, float], Trajectories]:
    def yardstick() -> None:
        for previous, following in pairwise(clip):
            cv2.calcOpticalFlowFarneback(previous, following, None, 0.5, 3, 15, 3, 5, 1.2, 0)

    found = []
    contenders = {"yardstick": yardstick, "tracking": lambda: found.append(dense_trajectories(clip))}
    return best_seconds(contenders, rounds=1, clock=time.process_time), found[0]


def print_speed(clips: list[np.ndarray]) -> None:
    timings, samples = zip(*map(time_clip, clips), strict=True)
    yardstick, tracking = (sum(timing[name] for timing in timings) for name in ("yardstick", "tracking"))
    # Each clip is offered three times, so that there are enough draws for all 256 components.
    start = time.process_time()
    encoder = FisherEncoder.fit(samples * 3, videos=3 * len(samples), mirror=True)
    for sample in samples:
        encoder.encode(sample)
    encoding = time.process_time() - start
    frames, count, original = sum(map(len, clips)), sum(map(len, samples)), ORIGINAL_IN_YARDSTICKS * yardstick
    rows = [
        ["yardstick", f"{yardstick:.1f}", f"{frames / yardstick:.0f}", ""],
        ["original, from the yardstick", f"{original:.1f}", f"{frames / original:.0f}", f"{ORIGINAL_COUNT:,}"],
        ["actionfuse", f"{tracking:.1f}", f"{frames / tracking:.0f} ({original / tracking:.1f}x)", f"{count:,}"],
        ["fitting and Fisher encoding", f"{encoding:.1f}", "", f"{count:,}"],
    ]
    print_table(f"Dense trajectories, {frames:,} frames, one core", ["", "CPU s", "frames/s", "trajectories"], rows)


def print_panel_speed() -> None:
    """The original's cost in yardsticks is known only for hmdb51_originals, and is taken to hold for the others."""

    def speed(clips: list[np.ndarray]) -> str:
        timings = [time_clip(clip)[0] for clip in clips]
        yardstick, tracking = (sum(timing[key] for timing in timings) for key in ("yardstick", "tracking"))
        return f"{sum(map(len, clips)) / tracking:.0f} ({ORIGINAL_IN_YARDSTICKS * yardstick / tracking:.1f}x)"

    rows, side = [], DataConfig.track_size
    for name, paths in panel_clips(7).items():
        clips = [read_grey(path)[:60] for path in paths]
        small = [np.stack([with_short_side(frame, side) for frame in clip]) for clip in clips]
        rows.append([name, speed(clips), speed(small)])
    print_table("Frames/s on the first 60 frames of 7 clips", ["set", "own size", f"short side {side}"], rows)


def agreement(folder: Path) -> dict[str, float]:
    """Both counts on the boxing clip, and each descriptor's median cosine between trajectories that coincide."""
    ours, original = dense_trajectories(read_grey(folder / "boxing.avi")), np.loadtxt(folder / "trajectories.tsv.gz")
    # To coincide is to end in the same frame, with the mean and spread of the points within a pixel.
    distances = np.linalg.norm(original[:, None, 1:5] - np.hstack([ours.points.mean(1), ours.points.std(1)]), axis=-1)
    distances[original[:, :1] != ours.last_frame] = np.inf
    close = distances.min(1) < 1
    figures = {"original": len(original), "actionfuse": len(ours), "coinciding": close.sum()}
    columns = np.split(original[close, 10:], np.cumsum(list(DESCRIPTOR_SIZES.values()))[:-1], axis=1)
    for name, theirs in zip(DESCRIPTOR_SIZES, columns, strict=True):
        mine = getattr(ours, name)[distances[close].argmin(1)]
        cosines = (mine * theirs).sum(1) / np.linalg.norm(mine, axis=1) / np.linalg.norm(theirs, axis=1)
        figures[name] = np.median(cosines)
    return figures


def print_camera_motion(clips: list[np.ndarray]) -> None:
    def pan_and_zoom(still: np.ndarray) -> np.ndarray:
        moves = [np.array([[1.25 + t / 100, 0, -8 - 2.6 * t], [0, 1.25 + t / 100, -8 - 1.7 * t]]) for t in range(24)]
        return np.stack([cv2.warpAffine(still, move, still.shape[::-1], flags=cv2.INTER_CUBIC) for move in moves])

    pans = [pan_and_zoom(clip[len(clip) // 2]) for clip in clips]
    removed = sum(len(dense_trajectories(pan)) for pan in pans)
    with mock.patch("actionfuse.motion.tracker.estimate_homography", return_value=np.eye(3)):
        left_in = sum(len(dense_trajectories(pan)) for pan in pans)
    title = f"Trajectories in {len(pans)} stills under a pan and zoom"
    print_table(title, ["camera motion left in", "removed"], [[f"{left_in:,}", f"{removed:,}"]])


def main() -> None:
    cv2.setNumThreads(1)
    threadpool_limits(1)
    figures = agreement(data_folder() / "kth_boxing")  # This also compiles the loops before they are timed.
    row = [f"{value:.3f}" if name in DESCRIPTOR_SIZES else f"{value:,}" for name, value in figures.items()]
    print_table("KTH boxing: trajectories found, and median cosine with the original's", list(figures), [row])
    clips = [read_grey(path) for path in sorted((data_folder() / "hmdb51_originals").glob("*/*.avi"))]
    print_speed(clips)
    print_panel_speed()
    print_camera_motion(clips)


if __name__ == "__main__":
    main()
