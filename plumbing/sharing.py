"""Work shared between threads, ranks and whole runs through file locks, so that nobody waits in a collective."""

import os
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from loky import cpu_count

from actionfuse.plumbing.errors import InputError
from actionfuse.plumbing.progress import one_item, progress_bar

LOCK_FILES = 256
SHELLS = ("bash", "zsh", "fish", "tcsh")


@dataclass(frozen=True)
class Rank:
    index: int = 0
    count: int = 1
    local_index: int = 0
    local_count: int = 1

    @classmethod
    def from_environment(cls) -> Rank:
        """As torchrun or srun set it."""
        env = os.environ
        if "RANK" in env and "LOCAL_WORLD_SIZE" in env:
            return cls(*(int(env[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")))
        # `srun --pty bash` names its job so, and a command typed into that shell is no task of the step.
        in_a_shell = env.get("SLURM_JOB_NAME") in SHELLS and env.get("SLURM_TASK_PID") != str(os.getpid())
        if not in_a_shell and (tasks := int(env.get("SLURM_STEP_NUM_TASKS", 0))):
            nodes = int(env["SLURM_STEP_NUM_NODES"])
            if tasks % nodes or "," in env.get("SLURM_STEP_TASKS_PER_NODE", ""):
                raise InputError("Every node needs the same number of tasks. Give srun --ntasks-per-node=N.")
            return cls(int(env["SLURM_PROCID"]), tasks, int(env["SLURM_LOCALID"]), tasks // nodes)
        return cls()

    @property
    def cores(self) -> int:
        """This process's share of its node, unless Slurm has bound it to a share already."""
        by_slurm = "LOCAL_WORLD_SIZE" not in os.environ and cpu_count() < int(os.environ.get("SLURM_CPUS_ON_NODE", 0))
        return max(1, cpu_count() // (1 if by_slurm else self.local_count))


def share_out(
    title: str,
    keys: Sequence[str],
    *,
    is_done: Callable[[str], bool],
    do: Callable[[str], None],
    locks: Path,
    rank: Rank,
    threads: int = 1,
) -> None:
    """Return once every key is done, each by one of the processes that make this call.

    A rank starts with its own share and then helps with the rest, so a slow or dead peer costs only time.
    """
    pending = [key for key in keys if not is_done(key)]
    if not pending:
        return
    own = set(keys[rank.index :: rank.count])
    pending.sort(key=lambda key: key not in own)

    def finish(key: str, wait: bool) -> bool:
        try:
            with lock_for(locks, key, blocking=wait), one_item(bar):
                if not is_done(key):
                    do(key)
        except Timeout:
            return False
        return True

    pool = ThreadPoolExecutor(threads)
    apply = pool.map if threads > 1 else map
    try:
        with progress_bar(title, len(pending), shown=rank.index == 0) as bar:
            for wait in (False, True):
                finished = list(apply(finish, pending, [wait] * len(pending)))
                pending = [key for key, done in zip(pending, finished, strict=True) if not done]
    except BaseException as error:
        # Running jobs are left to finish their files, unless the user is waiting for the prompt.
        pool.shutdown(wait=not isinstance(error, KeyboardInterrupt), cancel_futures=True)
        raise
    pool.shutdown()


def lock_for(locks: Path, key: str, *, blocking: bool = True) -> BaseFileLock:
    locks.mkdir(parents=True, exist_ok=True)
    return FileLock(locks / str(zlib.crc32(key.encode()) % LOCK_FILES), blocking=blocking)


def once(file: Path, write: Callable[[Path], object], locks: Path) -> None:
    """Return once `file` exists. The first process to ask writes it."""
    if not file.exists():
        locks.mkdir(parents=True, exist_ok=True)
        with FileLock(locks / file.name):
            if not file.exists():
                write(file)
