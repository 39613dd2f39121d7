"""One function per command. Each imports what it needs itself, so that help and typos never wait for torch."""

import atexit
import gc
import json
import shlex
import sys
from argparse import Namespace
from dataclasses import asdict, astuple, fields, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actionfuse.configs import DataConfig, InputError, compose
from actionfuse.configs.composition import expand_sweep

if TYPE_CHECKING:
    from actionfuse.datamodules.catalog import Video
    from actionfuse.recognizer import Prediction, Recognizer, Run

LISTING_SETTINGS = ("data.columns.", "data.time_unit", "data.fps", "data.group_pattern", "data.gaps")


def complain(problem: object) -> None:
    print(f"error: {problem}", file=sys.stderr)


def train(options: Namespace) -> None:
    sweep = expand_sweep(options.settings) if options.multirun else [options.settings]
    for arguments in sweep:
        config = compose(arguments)
        if videos := _check_listing(config.data, config.task):
            from actionfuse.datamodules.splits import check_classes

            check_classes(videos)

    from actionfuse import lightning_module
    from actionfuse.plumbing.sharing import Rank

    rank = Rank.from_environment()
    if len(sweep) > 1 and rank.count > 1:
        raise InputError("A sweep cannot run under torchrun or srun. Start one job per run, or use trainer.devices=N.")
    for number, arguments in enumerate(sweep):
        config = lightning_module.configure(arguments)
        if options.multirun and config.output_dir:
            config = replace(config, output_dir=str(Path(config.output_dir, str(number))))
        if options.multirun:
            print(f"\nRun {number + 1} of {len(sweep)}: {shlex.join(arguments)}", flush=True)
        run = lightning_module.train(config)
        if rank.index == 0:
            _print_results(run)


def refit(options: Namespace) -> None:
    from actionfuse.fusion import refitting
    from actionfuse.run_folder.run import Run

    _print_results(refitting.refit(Run.open(options.run), options.settings))


def review(options: Namespace) -> None:
    from actionfuse.datamodules.csv_files import csv_line
    from actionfuse.fusion.review import Doubt, review
    from actionfuse.run_folder.run import Run

    run = Run.open(options.run)
    doubts, checked = review(run)
    if options.csv:
        print(csv_line([field.name for field in fields(Doubt)], first=True), end="")
    for doubt in doubts:
        if options.csv:
            print(csv_line(astuple(doubt)), end="")
        elif options.json:
            print(json.dumps(asdict(doubt)))
        else:
            print(f"{doubt.video}: labelled {doubt.label}, but looks like {doubt.predicted} ({doubt.probability:.0%})")
    total = len(run.record.videos)
    print(
        f"{len(doubts)} labels to check, the most urgent first; {checked} of {total} videos could be held out.",
        file=sys.stderr,
    )


def compare(options: Namespace) -> None:
    from actionfuse.results.comparison import compare, describe_comparison
    from actionfuse.run_folder.run import Run

    rows = compare([Run.open(folder) for folder in options.runs])
    print("\n".join(map(json.dumps, rows)) if options.json else describe_comparison(rows))


def tables(options: Namespace) -> None:
    compose(["recipe=paper", "data=hmdb51", *options.settings])

    from actionfuse.lightning_module.paper_tables import describe_tables, run_tables
    from actionfuse.plumbing.sharing import Rank

    if Rank.from_environment().count > 1:
        raise InputError("The tables cannot run under torchrun or srun. Use trainer.devices=N.")
    print(describe_tables(run_tables(options.settings)))


def predict(options: Namespace) -> int:
    """An unreadable video is reported and the rest are labelled; the exit status then is 1."""
    from actionfuse.datamodules import UnreadableVideo
    from actionfuse.datamodules.catalog import Video, find_videos
    from actionfuse.run_folder.run import Run

    if (run := Run(options.run)).is_timeline:
        options.timeline = True
        if options.explain or options.csv:
            run.check_clips("--csv" if options.csv else "--explain", "--format csv writes its segments as a table.")
    for option in ("window", "threshold", "format"):
        if getattr(options, option) is not None and not options.timeline:
            raise InputError(f"--{option} needs --timeline.")
    if options.output and not (options.explain or options.format):
        raise InputError("--output needs --explain or --format.")
    if options.csv and (options.json or options.timeline or options.explain):
        raise InputError("--csv gives one label a video, so it goes with none of --json, --timeline and --explain.")
    videos: list[Path] = []
    for path in options.videos:
        found = find_videos(path) if path.is_dir() else [path]
        if not path.exists() or not found:
            raise InputError(
                f"There are no videos in {path}" if path.exists() else f"There is no file or folder {path}"
            )
        videos += found
    if options.timeline:
        from actionfuse.cli import timelines

        timelines.check_files(videos, options)
    recognizer, status = load_recognizer(options), 0
    recognizer.check_features([Video.unlabelled(path) for path in dict.fromkeys(videos)])
    if options.csv:
        from actionfuse.cli.spreadsheet import print_table

        return print_table(recognizer, videos, complain)
    plain = None if options.timeline or options.explain else recognizer.predict_many(videos)
    for video in videos:
        try:
            result: dict[str, Any] = {}
            text = ""
            if plain:
                result, text = _labelled(next(plain))
            elif options.explain:
                result, text = _explained(recognizer, video, options)
            if options.timeline:
                segments, lines = timelines.labelled(recognizer, video, options)
                result, text = result | segments, text + lines
            print(json.dumps({"video": str(video)} | result) if options.json else f"{video}:{text}", flush=True)
        except UnreadableVideo as error:
            complain(error)
            status = 1
    return status


def evaluate(options: Namespace) -> None:
    if not options.labelled.expanduser().exists():
        raise InputError(f"There is no file or folder {options.labelled}")
    for setting in options.settings:
        if not setting.startswith(LISTING_SETTINGS):
            raise InputError(f"evaluate takes only {', '.join(LISTING_SETTINGS)}, but not {setting}")
    data = compose([f"data.root={options.labelled}", f"data.cache={options.cache or ''}", *options.settings]).data

    from actionfuse.run_folder.run import Run

    is_timeline = Run(options.run).is_timeline
    _check_listing(data, "timeline" if is_timeline else "clips")

    from actionfuse.cli import timelines
    from actionfuse.plumbing.progress import show_log
    from actionfuse.recognizer import evaluation
    from actionfuse.results.text import describe_score, percent

    show_log()
    if is_timeline:
        timelines.evaluate(load_recognizer(options), data, options)
        return
    metrics = evaluation.evaluate(load_recognizer(options), data)
    lines = [f"{percent(accuracy):>6}%  {name}" for name, accuracy in metrics["per_class"].items()]
    unsure = f"The model is unsure of {metrics['n_unsure']} of these videos; they count as their nearest class."
    lines += [describe_score(metrics), *[unsure] * bool(metrics["n_unsure"]), *metrics["notes"]]
    print(json.dumps(metrics) if options.json else "\n".join(lines))


def onnx(options: Namespace) -> None:
    from actionfuse.recognizer import Run

    run = Run.open(options.run)
    print("Exporting the network", file=sys.stderr)

    from actionfuse.recognizer.onnx_export import export_onnx

    contents = export_onnx(run, options.file, options.plugin)
    print(f"Wrote {options.file}\n{contents}")


def load_recognizer(options: Namespace) -> Recognizer:
    pairs = vars(options).get("features", [])
    if any("=" not in pair for pair in pairs):
        raise InputError("--features takes NAME=FILE.")
    gc.disable()  # imports make a million lasting objects, which it would search again and again
    try:
        from actionfuse.recognizer import Recognizer

        return Recognizer.load(options.run, plugins=options.plugin, features=dict(p.split("=", 1) for p in pairs))
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # triton reports whatever is still frozen at exit as leaks
        gc.enable()


def _check_listing(data: DataConfig, task: str | None) -> list[Video]:
    """A mistake in a label file should not wait for torch. Returns the clips that it lists."""
    from actionfuse.datamodules.annotations import is_timeline, read_annotations

    if is_timeline(task, data):
        read_annotations(data)
    elif data.name == "csv":
        from actionfuse.datamodules.listing import list_videos

        return list_videos(data).videos
    return []


def _labelled(prediction: Prediction | InputError) -> tuple[dict[str, Any], str]:
    if isinstance(prediction, InputError):
        raise prediction
    result = {"label": prediction.label, "probabilities": prediction.probabilities, "unsure": prediction.unsure}
    doubt = ", but unsure: the video is unlike the training videos" * prediction.unsure
    return result, f" {prediction.label} ({prediction.probabilities[prediction.label]:.0%}){doubt}"


def _explained(recognizer: Recognizer, video: Path, options: Namespace) -> tuple[dict[str, Any], str]:
    folder = options.output or recognizer.run.folder / "explanations"
    names = (folder / f"{video.stem}.explained{f'-{n}' if n > 1 else ''}.mp4" for n in count(1))
    output = next(name for name in names if not name.exists())
    prediction = recognizer.explain(video, output)
    result, text = _labelled(prediction)
    shares = ", ".join(f"{block} {share:+.0%}" for block, share in prediction.shares.items())
    text += f"\n  share of the decision: {shares}\n  Grad-CAM: {output}"
    return result | {"shares": prediction.shares, "explanation": str(output)}, text


def _print_results(run: Run) -> None:
    from actionfuse.results.commands import predict_command
    from actionfuse.results.text import describe_results
    from actionfuse.timelines.text import describe_timelines

    results = describe_timelines(run.metrics) if run.is_timeline else describe_results(run.metrics)
    command = predict_command(run)
    print(f"\n{results}\n\nReport: {run.report_file}\nTo label a video: {command}", flush=True)
