"""Lightning's loggers and callbacks, as the `trainer` settings name them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger

from actionfuse.configs.schema import listed
from actionfuse.plumbing.errors import InputError, unknown

LOGGERS = {"csv": CSVLogger, "tensorboard": TensorBoardLogger}
FINAL_SCORES = ("final", "balanced_accuracy", "calibration_error", "held_out_accuracy")


def build_loggers(given: Any, folder: str | Path, name: str) -> list[Logger]:
    """`given` is a name, a `_target_`, a logger or a list of them. Those given by name write to `folder/logs/name`."""
    loggers = []
    for each in listed("csv" if given is True else given):
        if isinstance(each, str) and each not in LOGGERS:
            raise unknown("trainer.logger", each, LOGGERS)
        try:
            loggers.append(LOGGERS[each](Path(folder, "logs"), name) if isinstance(each, str) else each)
        except ModuleNotFoundError as error:
            raise InputError(f"trainer.logger={each} needs a package: pip install {each}") from error
    return build_objects("logger", loggers, Logger)


def build_objects(key: str, given: Any, kind: type) -> list[Any]:
    try:
        built = [instantiate(each, _convert_="all") if isinstance(each, Mapping) else each for each in listed(given)]
    except InstantiationException as error:
        raise InputError(f"trainer.{key}: {error}") from error
    for each in built:
        if not isinstance(each, kind):
            raise InputError(
                f"trainer.{key}: {each!r} is no {kind.__name__}. Name a class as {{_target_:MODULE.CLASS}}."
            )
    return built


def log_results(given: Any, folder: Path, metrics: Mapping[str, Any]) -> None:
    for logger in build_loggers(given, folder, "results"):
        logger.log_metrics({name: metrics[name] for name in FINAL_SCORES if metrics.get(name) is not None}, step=0)
        logger.save()
        logger.finalize("success")
