"""Decoders run in worker processes, so that a file that crashes or hangs one costs only that file."""

import faulthandler
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import cv2
import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor

from actionfuse.datamodules.decoding import Source, UnreadableVideo
from actionfuse.plumbing import progress

STALL_SECONDS = 300
NEWS_SECONDS = 0.5
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# By default loky restarts a worker, with a warning, once a video needs 300 MB more than its first one did.
ENVIRONMENT = ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "2e9"}

_silence: int | None = None


class Workers:
    """One process for each thread that calls `run`, so that a crash names its file."""

    def __init__(self) -> None:
        self._processes: dict[int, ProcessPoolExecutor] = {}
        self._news: dict[int, tuple[Connection, Connection]] = {}

    def run[Result](self, job: Callable[..., Result], source: Source, *arguments: Any) -> Result:
        """`job(source, *arguments)`."""
        located = source.absolute() if isinstance(source, Path) else source
        if multiprocessing.current_process().daemon:  # such as a worker of a user's Pool, which may start no process
            return job(located, *arguments)
        thread = threading.get_ident()
        for _ in range(2):  # once may be chance, such as the system running out of memory
            if thread not in self._processes:
                self._news[thread] = multiprocessing.Pipe(duplex=False)
                self._processes[thread] = ProcessPoolExecutor(
                    1, initializer=_start_worker, initargs=(os.getpid(), self._news[thread][1]), env=ENVIRONMENT
                )
            try:
                future = self._processes[thread].submit(_watched, job, located, *arguments)
                return _awaited(future, self._news[thread][0])
            except BrokenProcessPool:
                self._processes.pop(thread).shutdown(kill_workers=True)
        raise UnreadableVideo(source, "the decoder crashed or hung on it")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self.close(kill=error_type is not None)

    def close(self, *, kill: bool = False) -> None:
        while self._processes:
            self._processes.popitem()[1].shutdown(kill_workers=kill)
        self._news.clear()


def still_working(seconds: float = STALL_SECONDS) -> None:
    """A job calls this as it advances. faulthandler's timer ends the process even if native code holds the GIL."""
    if _silence is not None:
        faulthandler.dump_traceback_later(seconds, exit=True, file=_silence)


def exit_with(parent: int) -> None:
    """A killed run must leave no process behind that writes to its files."""

    def watch(process: psutil.Process) -> None:
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            threading.Event().wait(0.2)

    def watch_then_exit() -> None:
        try:
            watch(psutil.Process(parent))
        finally:
            os._exit(1)

    threading.Thread(target=watch_then_exit, daemon=True).start()


def _awaited[Result](future: Future[Result], news: Connection) -> Result:
    """Meanwhile the worker's progress counts as this thread's."""
    while True:
        finished = wait([future], NEWS_SECONDS).done
        while news.poll():
            progress.reached(news.recv())
        if finished:
            return future.result()


def _start_worker(parent: int, news: Connection) -> None:
    global _silence
    sent_at = time.monotonic()

    def send(share: float) -> None:
        nonlocal sent_at
        if time.monotonic() - sent_at > NEWS_SECONDS:
            sent_at = time.monotonic()
            news.send(share)

    progress.listener.set(send)
    _silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(_silence, 2)  # native decoders chatter; failures come back as exceptions
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    cv2.setNumThreads(1)
    exit_with(parent)


def _watched[Result](job: Callable[..., Result], *arguments: Any) -> Result:
    still_working()
    try:
        return job(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()
