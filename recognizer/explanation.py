"""A video with Grad-CAM laid over it, one panel per stream."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from sklearn.preprocessing import normalize

from actionfuse.backbones import Network, StreamOutput, grad_cam
from actionfuse.datamodules.clips import load_clip, view_layout
from actionfuse.datamodules.encoding import write_video
from actionfuse.datamodules.sampling import Box
from actionfuse.datamodules.store import StoredVideo
from actionfuse.plumbing.errors import as_input_error
from actionfuse.recognizer.features import read_features
from actionfuse.recognizer.networks import clip_format
from actionfuse.recognizer.run import Run

FRAMES_PER_MAP = 6


def write_explanation(run: Run, network: Network, video: StoredVideo, label: str, output: Path) -> None:
    form, device = clip_format(network), next(network.parameters()).device
    views = run.config.test
    covering = max(views.clips, video.frames.count // (views.chunks * FRAMES_PER_MAP))
    positions, box, size = view_layout(video, form, replace(views, clips=covering))
    directions = {stream: value.to(device) for stream, value in _class_directions(run, network, label).items()}

    def evidence(outputs: dict[str, StreamOutput]) -> torch.Tensor:
        return torch.stack([(outputs[stream].features @ axis).sum() for stream, axis in directions.items()]).sum()

    heat: dict[int, dict[str, np.ndarray]] = {}
    for row in positions:
        clips = {
            name: torch.from_numpy(a)[None].to(device) for name, a in load_clip(video, form, row, box, size).items()
        }
        with as_input_error():
            maps = grad_cam(network, clips, evidence)
        for step, frame in enumerate(row):
            heat[frame] = {s: maps[s][step * len(maps[s]) // len(row)].float().cpu().numpy() for s in run.streams}
    write_video(output, _painted(video, heat, box, label), run.record.fps)


def _class_directions(run: Run, network: Network, label: str) -> dict[str, torch.Tensor]:
    """What sets the class apart in each stream's features: its classifier's weights, or if frozen its mean."""
    if set(run.streams) <= set(run.record.fine_tuned):
        weights = {s: next(network.heads[s].parameters()).detach() for s in run.streams}
        return {stream: w[run.record.classes.index(label)] - w.mean(0) for stream, w in weights.items()}
    features = read_features(run.folder)
    learnt = features.splits != "test"
    rows = {stream: normalize(features.blocks[stream][learnt]) for stream in run.streams}
    return {s: torch.from_numpy(x[features.labels[learnt] == label].mean(0) - x.mean(0)) for s, x in rows.items()}


def _painted(video: StoredVideo, heat: dict[int, dict[str, np.ndarray]], box: Box, label: str) -> Iterator[np.ndarray]:
    known = sorted(heat)
    for index, image in enumerate(video.frames.read(range(video.frames.count))):
        place = float(np.interp(index, known, range(len(known))))
        before, after = heat[known[int(place)]], heat[known[int(np.ceil(place))]]
        blended = {stream: before[stream] + place % 1 * (after[stream] - before[stream]) for stream in before}
        yield np.hstack([_panel(image, values, box, f"{stream}: {label}") for stream, values in blended.items()])


def _panel(image: np.ndarray, heat: np.ndarray, box: Box, title: str) -> np.ndarray:
    panel = image.copy()
    seen = box.cut(panel)
    strength = cv2.resize(heat, seen.shape[1::-1], interpolation=cv2.INTER_CUBIC).clip(0, 1)
    colours = cv2.applyColorMap((255 * strength).astype(np.uint8), cv2.COLORMAP_TURBO)[..., ::-1]
    seen[:] = seen + 0.6 * strength[..., None] * (colours.astype(np.float32) - seen)
    font, scale, bar = cv2.FONT_HERSHEY_SIMPLEX, len(panel) / 512, len(panel) // 12
    panel[:bar] //= 3
    cv2.putText(panel, title, (4, 3 * bar // 4), font, scale, (255, 255, 255), 1, cv2.LINE_AA)
    return panel
