"""`predict --timeline`, and `evaluate` on a timeline run."""

import json
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from actionfuse.configs import DataConfig, InputError
from actionfuse.datamodules.timeline_files import timeline_path, write_timeline
from actionfuse.recognizer import Recognizer, Run
from actionfuse.timelines.segments import totals
from actionfuse.timelines.text import clock, describe_timelines


def check_files(videos: Sequence[Path], options: Namespace) -> None:
    """Refuse now a file that could not be written after minutes of work."""
    if not options.format:
        return
    taken: dict[Path, Path] = {}
    for video in videos:
        if (path := timeline_path(options.format, video, _folder(options))) in taken:
            raise InputError(f"{taken[path]} and {video} would both be written to {path}. Label them one by one.")
        taken[path] = video
    _folder(options).mkdir(parents=True, exist_ok=True)


def labelled(recognizer: Recognizer, video: Path, options: Namespace) -> tuple[dict[str, Any], str]:
    """As JSON and as text."""
    given = {name: value for name in ("window", "threshold") if (value := getattr(options, name)) is not None}
    segments, is_learnt = recognizer.timeline(video, **given), recognizer.run.is_timeline
    result: dict[str, Any] = {"segments": list(map(asdict, segments))}
    nothing = "background" if is_learnt else "unsure"
    lines = [f"{s.start:7.1f} - {s.end:7.1f} s  {s.label or nothing} ({s.probability:.0%})" for s in segments]
    if is_learnt:
        result["totals"] = totals(segments, recognizer.classes)
        lines += [f"{name}: {own['count']} x, {clock(own['seconds'])} in all" for name, own in result["totals"].items()]
    if options.format:
        file = write_timeline(options.format, video, recognizer.header(video), segments, _folder(options))
        result["file"] = str(file)
        lines.append(f"Wrote {file}")
    return result, "".join(f"\n  {line}" for line in lines)


def evaluate(recognizer: Recognizer, data: DataConfig, options: Namespace) -> None:
    from actionfuse.recognizer.long_recordings import TimelineRecognizer
    from actionfuse.timelines.evaluation import evaluate_timelines

    assert isinstance(recognizer, TimelineRecognizer)
    if not any(setting.startswith("data.gaps=") for setting in options.settings):
        data = replace(data, gaps=recognizer.run.config.data.gaps)
    metrics = evaluate_timelines(recognizer.run, recognizer.model, recognizer.extractors, data)
    print(json.dumps(metrics) if options.json else describe_timelines(metrics))


def _folder(options: Namespace) -> Path:
    return options.output.expanduser() if options.output else Run(options.run).folder / "timelines"
