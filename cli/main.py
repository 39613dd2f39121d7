"""The arguments of `actionfuse`, and its errors as one message each."""

import argparse
import errno
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from actionfuse.cli import commands, deployment
from actionfuse.configs import InputError

TRAIN_HELP = """\
common settings (docs/configuration.md has them all):
  backbone=NAME      t_resnet (default), resnet, st_resnet, st_multiplier, timm, hf, or one from plugins=[FILE.py]
  data=KIND          demo (default), folder, csv, hmdb51, ucf101
  data.root=PATH     a folder with one subfolder per class, or a list of labels (CSV, TSV, xlsx)
  task=timeline      label long recordings over time; implied by the files of BORIS, ELAN and Label Studio
  recipe=NAME        gpu or cpu (by the hardware), frozen, paper
  blocks=[...]       what is fused: xclip, dinov2, idt, speeds, rgb, flow, hf:NAME_OR_FOLDER or a timm model
  trainer.devices=N  or any other argument of Lightning's Trainer
  output_dir=DIR     the run folder; the same command again resumes it
"""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="actionfuse", description="Labelled videos in, an action classifier out.")
    parser.add_argument("--version", action="version", version=f"actionfuse {version('actionfuse')}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")

    def command(
        name: str, summary: str, *parents: argparse.ArgumentParser, epilog: str = ""
    ) -> argparse.ArgumentParser:
        layout = argparse.RawDescriptionHelpFormatter
        return subparsers.add_parser(
            name, help=summary, description=summary, parents=parents, epilog=epilog, formatter_class=layout
        )

    run, settings, plugins, labelling = (argparse.ArgumentParser(add_help=False) for _ in range(4))
    run.add_argument("run", type=Path, metavar="RUN", help="the folder of a finished run")
    settings.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    plugins.add_argument(
        "--plugin", action="append", default=[], metavar="FILE", help="the file of your own backbone or extractor"
    )
    labelling.add_argument("--features", action="append", default=[], metavar="NAME=FILE", help="your own features")
    labelling.add_argument("--json", action="store_true", help="print one JSON object a line")

    train = command("train", "Train a classifier.", settings, epilog=TRAIN_HELP)
    train.add_argument("-m", "--multirun", action="store_true", help="sweep over comma-separated values")

    predict = command("predict", "Label videos.", run, plugins, labelling)
    predict.add_argument("videos", nargs="+", type=Path, metavar="VIDEO_OR_FOLDER")
    predict.add_argument("--csv", action="store_true", help="print a table for a spreadsheet")
    predict.add_argument("--timeline", action="store_true", help="label the segments of a long video")
    predict.add_argument("--explain", action="store_true", help="write a Grad-CAM video, and print each block's share")
    predict.add_argument("--window", type=float, help="seconds per step of the timeline (default: 2)")
    predict.add_argument("--threshold", type=float, help="the timeline is unsure below this (default: 0.5)")
    formats = ["csv", "vtt", "eaf", "boris", "label-studio"]
    predict.add_argument("--format", choices=formats, help="also write the timeline as such a file")
    predict.add_argument("--output", type=Path, metavar="DIR", help="default: RUN/explanations or RUN/timelines")

    evaluate = command("evaluate", "Score a run on other labelled videos.", run, plugins, labelling)
    evaluate.add_argument("labelled", type=Path, metavar="FOLDER_OR_CSV")
    evaluate.add_argument("--cache", type=Path, metavar="DIR", help="as data.cache in training")
    evaluate.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="how to read the list, as in training")

    review = command("review", "List the videos whose labels are most likely wrong.", run)
    layout = review.add_mutually_exclusive_group()
    layout.add_argument("--json", action="store_true", help="print one JSON object a line")
    layout.add_argument("--csv", action="store_true", help="print a table for a spreadsheet")

    compare = command("compare", "Put runs in one table, and test each against the first on the videos they share.")
    compare.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    compare.add_argument("--json", action="store_true", help="print one JSON object a line")

    command("refit", "Fuse a run's features again with other mkl.* settings or blocks, into a new run.", run, settings)
    command("tables", "Reproduce Tables 1-3 of the paper: data.root=DIR data.splits=DIR.", settings)
    command("onnx", "Export a run's network to ONNX.", run, plugins).add_argument("file", type=Path, metavar="FILE")
    deployment.add_commands(command, run, plugins)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    # torch's threads otherwise spin for so long that any other busy program slows a run many times over.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # DDP's advice there is not for our users
    parser = build_parser()
    options, rest = parser.parse_known_args(arguments)
    # argparse stops collecting positional arguments at the first option.
    if any(word.startswith("-") for word in rest) or (rest and not {"settings", "videos"} & set(vars(options))):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if "videos" in options:
        options.videos += map(Path, rest)
    elif rest:
        options.settings += rest
    try:
        return (vars(options).get("function") or getattr(commands, options.command))(options) or 0
    except InputError as error:
        commands.complain(error)
    except BrokenPipeError:
        sys.stderr.close()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            commands.complain(f"The disk is full at {error.filename}. Make room and give the same command again.")
        else:
            commands.complain(error)
    except KeyboardInterrupt:
        return 130
    return 1
