"""Improved dense trajectories (Wang and Schmid 2013), one frame at a time."""

from collections import deque

import numpy as np

from actionfuse.motion.camera import estimate_homography, on_levels
from actionfuse.motion.cohorts import Cohorts, Step
from actionfuse.motion.farneback import residual_flows
from actionfuse.motion.frames import check_grey
from actionfuse.motion.pyramid import Pyramid, build_pyramid, level_scales
from actionfuse.motion.reservoir import Reservoir
from actionfuse.motion.tracks import LiveTracks
from actionfuse.motion.trajectories import STEPS, Trajectories


def dense_trajectories(grey: np.ndarray) -> Trajectories:
    """All trajectories of a clip of uint8 (T, H, W), in a fixed random order. `Tracker` takes a video of any length."""
    check_grey(grey, "THW")
    tracker = Tracker()
    for frame in grey:
        tracker.push(frame)
    return tracker.result()


class Tracker:
    """Finds the trajectories of a video whose frames are pushed one by one.

    With a `limit` it keeps a uniform sample of at most that many, and its memory does not grow with the video.
    For one `seed`, `result()[:n]` is the result for `limit=n`.
    Frames that were `shrunk` by some factor keep the slow tracks that the full size would have kept.

    Most tracks are pruned when they end, so histograms are made 15 frames late, for the survivors only.
    """

    def __init__(self, *, limit: int | None = None, seed: int = 0, shrunk: float = 1.0) -> None:
        self._shrunk = float(shrunk)
        self._reservoir = Reservoir(limit, seed)
        self._frames = 0
        self._shape: tuple[int, ...] = ()
        self._scales = np.empty(0, np.float32)
        self._pyramid: Pyramid | None = None
        self._tracks: list[LiveTracks] = []
        self._steps: deque[Step] = deque()
        self._cohorts = Cohorts()

    def push(self, grey_frame: np.ndarray) -> None:
        """Take the video's next frame, uint8 (H, W)."""
        check_grey(grey_frame, "HW")
        if self._frames and grey_frame.shape != self._shape:
            raise ValueError(f"Frame {self._frames} has shape {grey_frame.shape}, but earlier ones had {self._shape}.")
        if not self._frames:
            self._shape = grey_frame.shape
            self._scales = np.array(level_scales(self._shape), np.float32)
        if not len(self._scales):  # no patch fits
            self._frames += 1
            return
        pyramid = build_pyramid(grey_frame)
        if not self._frames:
            self._tracks = [
                LiveTracks(grey.shape, scale, self._shrunk)
                for grey, scale in zip(pyramid.greys, self._scales.tolist(), strict=True)
            ]
        elif self._pyramid is None:  # after a cut, the new frame takes the last one's place
            self._frames -= 1
        else:
            self._track(self._pyramid, pyramid)
            if len(self._steps) == STEPS:
                self._describe(self._steps.popleft())
        self._pyramid = pyramid
        self._frames += 1

    def cut(self) -> None:
        """Let the live tracks go on from the next frame, without following the jump to it."""
        self._pyramid = None

    def result(self) -> Trajectories:
        """The trajectories that have ended so far. More frames may be pushed afterwards."""
        for step in self._steps:
            self._describe(step)
        return self._reservoir.sample()

    def _track(self, previous: Pyramid, following: Pyramid) -> None:
        shapes = [grey.shape for grey in previous.greys]
        cameras = on_levels(estimate_homography(previous.octaves, following.octaves, previous.textures[0]), shapes)
        flows = residual_flows(previous.polynomials, following.polynomials, cameras, shapes)
        self._steps.append(Step(self._frames - 1, previous.greys, flows))
        finished = [
            tracks.advance(texture, camera, flow)
            for tracks, texture, camera, flow in zip(self._tracks, previous.textures, cameras, flows, strict=True)
        ]
        counts = [paths.shape[1] for paths in finished]
        hopeful, keys = self._reservoir.draw_keys(sum(counts))
        if len(keys):
            levels, paths = np.arange(len(counts)).repeat(counts)[hopeful], np.concatenate(finished, 1).take(hopeful, 1)
            self._cohorts.add(self._frames - STEPS, keys, paths, levels, self._scales[levels])

    def _describe(self, step: Step) -> None:
        if finished := self._cohorts.describe(step):
            self._reservoir.add(*finished)
