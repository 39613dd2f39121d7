"""The commands that put a finished run to work: `watch`, `serve` and `export`."""

import json
import os
import shlex
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from actionfuse.cli.commands import load_recognizer
from actionfuse.configs import InputError

TOKEN = "ACTIONFUSE_TOKEN"


def add_commands(command: Callable[..., ArgumentParser], *shared: ArgumentParser) -> None:
    parser = command("watch", "Print the events of a live stream as they end.", *shared)
    parser.add_argument("source", metavar="CAMERA_OR_URL_OR_-", help="such as 0, rtsp://..., or - for standard input")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_argument("--window", type=float, help="seconds per step (default: 2)")
    parser.add_argument("--threshold", type=float, help="unsure below this (default: 0.5)")
    parser.add_argument("--fps", type=float, help="the frame rate, if the stream's own times are wrong")
    parser.add_argument(
        "--reconnect", type=float, default=60, metavar="SECONDS", help="how long to try after a break (default: 60)"
    )
    parser.set_defaults(function=watch)

    parser = command("serve", "Label uploads over HTTP.", *shared)
    parser.add_argument("--host", default="127.0.0.1", help=f"any but loopback needs a token in ${TOKEN}")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    parser.add_argument("--max-mb", type=float, default=100, help="the largest upload (default: 100)")
    parser.add_argument("--max-minutes", type=float, default=10, help="the longest video (default: 10)")
    parser.add_argument("--queue", type=int, default=16, help="the uploads that are held at once (default: 16)")
    parser.set_defaults(function=serve)

    parser = command("export", "Copy only what prediction needs of a run.", *shared)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.set_defaults(function=export)


def watch(options: Namespace) -> None:
    if options.source == "-" and sys.stdin.isatty():
        raise InputError("Pipe a video into standard input, as in: ffmpeg -i ... -f mpegts - | actionfuse watch RUN -")
    steps = {name: getattr(options, name) for name in ("fps", "window", "threshold", "reconnect")}
    recognizer = load_recognizer(options)
    events = recognizer.stream(options.source, **{name: value for name, value in steps.items() if value is not None})
    nothing = "background" if recognizer.run.is_timeline else "unsure"
    signal.signal(signal.SIGTERM, _interrupt)
    print("Watching. An event is printed when it ends; Ctrl-C stops.", file=sys.stderr)
    for event in events:
        text = f"{event.start:7.1f} - {event.end:7.1f} s  {event.label or nothing} ({event.probability:.0%})"
        print(json.dumps(asdict(event)) if options.json else text, flush=True)


def serve(options: Namespace) -> None:
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise InputError('The server needs an extra: pip install ".[serve]"')
    if not (options.max_mb > 0 and options.max_minutes > 0 and options.queue > 0 and 0 <= options.port < 2**16):
        raise InputError("--max-mb, --max-minutes and --queue must be above 0, and --port from 0 to 65535.")

    import socket

    import uvicorn

    from actionfuse.serving import Limits, create_app
    from actionfuse.serving.access import is_loopback

    host, token = options.host, os.environ.get(TOKEN)
    if not token and not is_loopback(host):
        raise InputError(f"Other machines could reach {host or 'every address'}, so set a secret token in ${TOKEN}.")
    is_v6 = ":" in host
    with socket.create_server((host, options.port), family=socket.AF_INET6 if is_v6 else socket.AF_INET) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms
        limits = Limits(options.max_mb, options.max_minutes, options.queue)
        app = create_app(load_recognizer(options), token=token, limits=limits)
        signal.signal(signal.SIGTERM, _interrupt)
        print(f"Serving at http://{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def export(options: Namespace) -> None:
    from actionfuse.recognizer import Run
    from actionfuse.recognizer.export import export_run

    small = export_run(Run.open(options.run), options.folder, options.plugin)
    size = sum(file.stat().st_size for file in small.folder.rglob("*") if file.is_file())
    extras = [word for file in options.plugin for word in ("--plugin", file)]
    extras += [word for name in small.config.features for word in ("--features", f"{name}=FILE")]
    print(f"Wrote {options.folder}: {size / 1e6:.1f} MB, with the blocks {', '.join(small.record.blocks)}.")
    print(f"To label a video: {shlex.join(['actionfuse', 'predict', str(options.folder), 'VIDEO', *extras])}")


def _interrupt(*_: object) -> None:
    """Stop as on Ctrl-C, so that the last event is printed and the workers are shut down."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # `timeout` sends it twice
    raise KeyboardInterrupt
