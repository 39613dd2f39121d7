"""Which devices a run uses, and one process for each."""

import os
import socket
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from typing import Any

import torch
from loky import BrokenProcessPool, ProcessPoolExecutor

from actionfuse.configs import Config, InputError, compose
from actionfuse.datamodules.isolation import exit_with
from actionfuse.plumbing.sharing import Rank


def configure(arguments: Sequence[str] = ()) -> Config:
    """The settings of `python train.py ARGUMENTS`, with the recipe chosen by the hardware if they name none."""
    config = compose(arguments)
    return config if device_type(config.trainer) == "cpu" else compose(arguments, default_recipe="gpu")


def device_type(trainer: Mapping[str, Any]) -> str:
    accelerator = trainer.get("accelerator", "auto")
    if accelerator == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if accelerator not in ("cpu", "gpu", "cuda"):
        raise InputError(f"trainer.accelerator must be auto, cpu, gpu or cuda, not {accelerator!r}.")
    if accelerator != "cpu" and not torch.cuda.is_available():
        raise InputError(f"trainer.accelerator={accelerator}, but PyTorch finds no CUDA device.")
    return "cpu" if accelerator == "cpu" else "cuda"


def local_devices(trainer: Mapping[str, Any], rank: Rank) -> list[torch.device]:
    """This node's devices. A launcher decides their number."""
    on_gpu, asked = device_type(trainer) == "cuda", trainer.get("devices", 1)
    if asked in ("auto", -1):
        asked = torch.cuda.device_count() if on_gpu else 1
    if rank.count > 1 and not isinstance(asked, list):
        asked = rank.local_count
    if rank.count == 1 and trainer.get("num_nodes", 1) != 1:
        raise InputError("For several nodes, start the command with torchrun or srun.")
    indices = asked if isinstance(asked, list) and on_gpu else list(range(asked)) if isinstance(asked, int) else []
    if not indices:
        raise InputError(f"trainer.devices must be a number above 0, auto, or a list of GPUs, not {asked!r}.")
    if on_gpu and max(indices) >= torch.cuda.device_count():
        raise InputError(f"trainer.devices={asked}, but PyTorch sees {torch.cuda.device_count()} GPUs.")
    return [torch.device("cuda", index) if on_gpu else torch.device("cpu") for index in indices]


def launch(job: Callable[[], object], ranks: int) -> None:
    """Run `job` in one new process per rank, placed as torchrun would. If one fails, the others are stopped.

    Lightning's launcher starts the whole command again, and torch's `elastic_launch` imports the main module again.
    Either would repeat a sweep or a user's script.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    processes = []
    for rank in range(ranks):
        variables = shared | {"RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": 0, "TORCHELASTIC_RUN_ID": "actionfuse"}
        env = {name: str(value) for name, value in variables.items()}
        processes.append(ProcessPoolExecutor(1, initializer=exit_with, initargs=(os.getpid(),), env=env))
    try:
        for finished in wait([process.submit(job) for process in processes], return_when=FIRST_EXCEPTION).done:
            finished.result()
    except BrokenProcessPool as error:
        raise InputError(
            "A training process was killed, perhaps for lack of memory. The same command goes on from where it was."
        ) from error
    finally:
        for process in processes:
            process.shutdown(kill_workers=True)
