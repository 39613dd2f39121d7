"""A video with Grad-CAM laid over it, one panel per stream."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from sklearn.preprocessing import normalize

from actionfuse.backbones import StreamOutput, grad_cam
from actionfuse.datamodules.encoding import write_video
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.sampling import Box
from actionfuse.extractors.base import Extractor
from actionfuse.extractors.network import NetworkExtractor
from actionfuse.plumbing.errors import InputError, as_input_error
from actionfuse.recognizer.networks import open_streams
from actionfuse.run_folder.features import read_features
from actionfuse.run_folder.run import Run


def explained_extractor(run: Run, in_use: Sequence[Extractor], device: str | None) -> NetworkExtractor:
    """The backbone if the run has one, or else the first frozen model that the classifier uses."""
    if run.settings_of("streams"):
        return open_streams(run, device=device)
    for extractor in in_use:
        if isinstance(extractor, NetworkExtractor):
            return extractor
    raise InputError("This run's classifier uses no network, so there is none to explain.")


def write_explanation(run: Run, extractor: NetworkExtractor, video: Recording, label: str, output: Path) -> None:
    network, device = extractor.network.to(extractor.device), extractor.device
    directions = {stream: value.to(device) for stream, value in _class_directions(run, extractor, label).items()}

    def evidence(outputs: dict[str, StreamOutput]) -> torch.Tensor:
        return torch.stack([(outputs[stream].features @ axis).sum() for stream, axis in directions.items()]).sum()

    heat: dict[int, dict[str, np.ndarray]] = {}
    covering, box = extractor.covering_clips(video)
    for row, clip in covering:
        with as_input_error():
            maps = grad_cam(network, {name: torch.from_numpy(a)[None].to(device) for name, a in clip.items()}, evidence)
        for step, frame in enumerate(row):
            heat[frame] = {
                block: maps[stream][step * len(maps[stream]) // len(row)].float().cpu().numpy()
                for stream, block in extractor.streams.items()
            }
    write_video(output, _painted(video, heat, box, label), run.store_settings.fps)


def _class_directions(run: Run, extractor: NetworkExtractor, label: str) -> dict[str, torch.Tensor]:
    """What sets the class apart in each stream's features: its classifier's weights, or if frozen its mean."""
    if set(extractor.streams) <= set(extractor.fine_tuned):
        weights = {s: next(extractor.network.heads[s].parameters()).detach() for s in extractor.streams}
        return {stream: w[run.record.classes.index(label)] - w.mean(0) for stream, w in weights.items()}
    features = read_features(run.folder)
    learnt = features.splits != "test"
    rows = {stream: normalize(features.blocks[block][learnt]) for stream, block in extractor.streams.items()}
    return {s: torch.from_numpy(x[features.labels[learnt] == label].mean(0) - x.mean(0)) for s, x in rows.items()}


def _painted(video: Recording, heat: dict[int, dict[str, np.ndarray]], box: Box, label: str) -> Iterator[np.ndarray]:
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
