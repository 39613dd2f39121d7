"""Label Studio's timeline labels. Frames count from 1, the last is included, and the rate is the project's."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from actionfuse.datamodules.annotation_file import AnnotationFile
from actionfuse.datamodules.catalog import bare, some
from actionfuse.datamodules.csv_files import read_text
from actionfuse.datamodules.decoding import Header
from actionfuse.datamodules.entries import Entry, Time
from actionfuse.datamodules.marks import Mark
from actionfuse.plumbing.errors import InputError

DEFAULT_RATE = 24
CONFIG = "label_config.xml"


def is_export(file: Path, text: str) -> bool:
    return '"timelinelabels"' in text or '"model_version": "actionfuse"' in text


def read(file: AnnotationFile) -> Iterator[Entry]:
    content = file.json()
    config = read_text(beside) if (beside := file.path.with_name(CONFIG)).is_file() else ""
    if isinstance(content, dict) and isinstance(content.get("task"), dict):  # what a webhook or a storage is sent
        config = content.get("project", {}).get("label_config", config) if "annotation" in content else config
        content = content["task"] | {"annotations": [content.get("annotation", content)]}
    tasks = [
        task if "data" in task else _unflattened(task) for task in (content if isinstance(content, list) else [content])
    ]
    kind = "annotations" if any(task.get("annotations") for task in tasks) else "predictions"
    if kind == "predictions":
        file.notes.append("Label Studio's predictions are used as labels, since no task has an annotation.")
    unlabelled, several = [], []
    for number, task in enumerate(tasks, 1):
        name = f"task {task.get('id', number)}"
        done = [annotation for annotation in task.get(kind, []) if not annotation.get("was_cancelled")]
        if not done:
            unlabelled.append(name)
            continue
        if len(done) > 1:
            several.append(name)
        video = _recording(f"{file.path}, {name}", task["data"])
        yield video
        latest = max(reversed(done), key=lambda one: (bool(one.get("ground_truth")), one.get("updated_at") or ""))
        own, is_ours = _rate("", task["data"]), kind == "predictions" and latest.get("model_version") == "actionfuse"
        if not (rate := _rate("" if is_ours else config, task["data"])):
            file.notes.append(
                f"Label Studio's frames are taken at each video's own rate. If the project's frameRate is another "
                f"(its default is {DEFAULT_RATE}), save its labeling config as {CONFIG} beside the export."
            )
        elif own and own != rate:
            file.note(f"frames are taken at the labeling config's {rate:g} a second, though a task says {own:g}.")
        for index, region in enumerate(latest["result"], 1):
            for label in region.get("value", {}).get("timelinelabels", []):
                for frames in region["value"]["ranges"]:
                    start, end = (
                        Time(n / rate) if rate else Time(frames=n) for n in (frames["start"] - 1, frames["end"])
                    )
                    place = f"{video.place}, region {region.get('id', index)}"
                    yield replace(video, place=place, label=str(label), start=start, end=end)
    if unlabelled:
        file.note(f"these are not annotated and are left out: {some(unlabelled)}.")
    if several:
        file.note(f"of several annotations, the ground truth or else the latest is used in: {some(several)}.")


def write(video: Path, header: Header, marks: list[Mark], folder: Path) -> str:
    regions = []
    for number, mark in enumerate((mark for mark in marks if mark.label), 1):
        before, last = (round(time / 1000 * header.fps) for time in (mark.start, mark.end))
        value = {"ranges": [{"start": before + 1, "end": max(before + 1, last)}], "timelinelabels": [mark.label]}
        names = {"from_name": "videoLabels", "to_name": "video", "type": "timelinelabels"}
        regions.append({"id": f"r{number}", **names, "value": value, "score": mark.probability})
    data = {"video": f"/data/local-files/?d={quote(video.as_posix().lstrip('/'))}", "fps": header.fps}
    return json.dumps([{"data": data, "predictions": [{"model_version": "actionfuse", "result": regions}]}], indent=1)


def _unflattened(task: dict[str, Any]) -> dict[str, Any]:
    """JSON-MIN has a task's data and its regions side by side."""
    values = [value for values in task.values() if isinstance(values, list) for value in values]
    regions = [{"value": value} for value in values if isinstance(value, dict)]
    annotations = [{"result": regions}] if regions or task.get("annotation_id") else []
    return task | {"data": task, "annotations": annotations}


def _recording(place: str, data: dict[str, Any]) -> Entry:
    urls = [value for value in (data.get("video"), *data.values()) if isinstance(value, str)]
    paths = [_path(url) for url in urls]
    if not (path := next((path for path in paths if bare(path) != path), paths[0] if "video" in data else None)):
        raise InputError(f"{place}: its data name no video.")
    return Entry(place, path, aliases=(re.sub(r"/[0-9a-f]{8}-(?=[^/]+$)", "/", path),))  # uploads gain a prefix


def _path(url: str) -> str:
    parts = urlsplit(url)
    if local := parse_qs(parts.query).get("d"):
        return local[0] if re.match("[A-Za-z]:|/", local[0]) else f"/{local[0]}"
    return unquote(parts.path) if parts.netloc or url.startswith("/data/") else url


def _rate(config: str, data: dict[str, Any]) -> float:
    """0 where nothing says."""
    if not (tag := re.search(r"<Video\s[^>]*>", config)):
        return float(next((value for key, value in data.items() if re.fullmatch("(?i)fps|frame_?rate", key)), 0))
    rate = match[1] if (match := re.search(r"(?i)framerate=[\"']([^\"']+)", tag[0])) else str(DEFAULT_RATE)
    return float(data[rate[1:]] if rate.startswith("$") else rate)
