"""TV-L1 against OpenCV's DualTVL1OpticalFlow on one core: speed at 340x256, and error on known motion.

The peer is a second `cv2`, so it lives in its own folder and runs in its own process:

    pip install --no-deps --target build/peers/opencv opencv-contrib-python-headless
"""

import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from measure import best_seconds, data_folder, panel_clips, print_table

PEER = Path(__file__).resolve().parents[1] / "build/peers/opencv"
SIZE, PAIRS_A_SET = (340, 256), 7

# Two frames, and their true flow, which is NaN where it is unknown.
Case = tuple[np.ndarray, np.ndarray]
Pairs = dict[str, list[np.ndarray]]


def middle_pair(path: Path) -> np.ndarray:
    import cv2

    from actionfuse.datamodules import read_video

    video = read_video(path)
    return np.stack([cv2.resize(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY), SIZE) for x in video[len(video) // 2 :][:2]])


def known_motions() -> dict[str, Case]:
    import cv2

    folder = data_folder() / "rubberwhale"
    whale = np.stack([cv2.imread(str(folder / f"frame{n}.png"), cv2.IMREAD_GRAYSCALE) for n in (10, 11)])
    truth = np.fromfile(folder / "flow10.flo", np.float32)[3:].reshape(*whale.shape[1:], 2)
    cases = {"RubberWhale": (whale, np.where(abs(truth) < 1e8, truth, np.nan))}
    scene, (width, height) = whale[0], SIZE
    for shift in (5, 10, 20, 30):
        pan = np.stack([scene[60 : 60 + height, x : x + width] for x in (100, 100 - shift)])
        cases[f"pan of {shift} px"] = pan, np.full((height, width, 2), (shift, 0), np.float32)
    for shift in (5, 10, 20):
        frames, flow = np.stack([scene[:height, :width]] * 2), np.full((height, width, 2), np.nan, np.float32)
        for frame, x in zip(frames, (100, 100 + shift), strict=True):
            frame[80:176, x : x + 96] = scene[200:296, 400:496]
        flow[80:176, 100:196] = shift, 0
        cases[f"96 px object moving {shift} px"] = frames, flow
    return cases


def score(flow: Callable[[np.ndarray], np.ndarray], pairs: Pairs, cases: list[Case]) -> list[float]:
    """Fields per second of CPU time for each set, then each case's mean end-point error."""
    import cv2

    cv2.setNumThreads(1)
    errors = [float(np.nanmean(np.linalg.norm(flow(frames) - truth, axis=-1))) for frames, truth in cases]
    jobs = {name: lambda own=own: list(map(flow, own)) for name, own in pairs.items()}
    seconds = best_seconds(jobs, rounds=1, clock=time.process_time)
    return [*(PAIRS_A_SET / each for each in seconds.values()), *errors]


def score_peer(pairs: Pairs, cases: list[Case]) -> list[float]:
    sys.path.insert(0, str(PEER))
    import cv2

    return score(lambda frames: cv2.optflow.DualTVL1OpticalFlow_create().calc(*frames, None), pairs, cases)


def main() -> None:
    from actionfuse.motion import tvl1

    if not PEER.is_dir():
        raise SystemExit(__doc__)
    pairs = {name: list(map(middle_pair, paths)) for name, paths in panel_clips(PAIRS_A_SET).items()}
    cases = known_motions()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        peer = process.submit(score_peer, pairs, list(cases.values())).result()
    ours = score(tvl1, pairs, list(cases.values()))
    both = list(zip([*pairs, *cases], peer, ours, strict=True))
    rows = [[f"fields/s at 340x256: {n}", f"{a:.2f}", f"{b:.1f} ({b / a:.0f}x)"] for n, a, b in both[: len(pairs)]]
    rows += [[f"error in px: {n}", f"{a:.3f}", f"{b:.3f}"] for n, a, b in both[len(pairs) :]]
    print_table("TV-L1 flow, one core", ["", "OpenCV DualTVL1", "actionfuse"], rows)


if __name__ == "__main__":
    main()
