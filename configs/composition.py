"""From `key=value` arguments to a Config. Hydra composes the groups; nothing here loads torch, so a typo fails fast."""

import ast
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from actionfuse.configs.schema import Config, StageConfig
from actionfuse.plumbing.errors import InputError, unknown

FOLDER = Path(__file__).parent
GROUPS = ("backbone", "data", "recipe", "trainer", "mkl")
# Taken as typed: Hydra's grammar gives a meaning to commas, brackets, `=` and `$`, and refuses accents.
TEXT_KEYS = ("data.root", "data.splits", "data.cache", "data.group_pattern", "output_dir", "init_from", "reuse_stages")

ConfigStore.instance().store(name="actionfuse_schema", node=Config)


def compose(arguments: Sequence[str] = (), *, default_recipe: str = "cpu") -> Config:
    """The settings that `python train.py ARGUMENTS` would run with."""
    given = dict(_split(argument) for argument in arguments)
    choices = {"recipe": default_recipe} | {group: given.pop(group) for group in GROUPS if group in given}
    if "data.root" in given:
        if not (root := given["data.root"]):
            raise InputError("data.root is empty.")
        choices.setdefault("data", "csv" if is_label_list(root) else "folder")
    # A plugin's class is checked once its file is imported; until then its name and arguments are taken on trust.
    plugin = choices.get("backbone", "t_resnet") not in _options("backbone") and "plugins" in given
    if plugin:
        ConfigStore.instance().store(group="backbone", name=choices["backbone"], node={"name": choices["backbone"]})
    for group, choice in choices.items():
        if choice not in _options(group) and not (plugin and group == "backbone"):
            raise unknown(group, choice, _options(group))
    callers, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None  # it may be a Hydra app itself
    try:
        with hydra.initialize_config_dir(str(FOLDER), version_base="1.3"):
            defaults = hydra.compose("config", [f"{group}={choice}" for group, choice in choices.items()])
    finally:
        GlobalHydra.instance().hydra = callers
    return _apply(to_config(defaults), given, open_backbone=plugin)


def is_label_list(root: str | Path) -> bool:
    """A file that is not there counts by its extension, so that the error speaks of a file."""
    path = Path(root).expanduser()
    return path.is_file() or (not path.exists() and path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx"))


def override(config: Config, arguments: Sequence[str]) -> Config:
    """A copy of `config` with `key=value` arguments applied."""
    given = dict(_split(argument) for argument in arguments)
    if "mkl" in given:
        config = replace(config, mkl=compose([f"mkl={given.pop('mkl')}"]).mkl)
    return _apply(config, given, open_backbone=False)


def expand_sweep(arguments: Sequence[str]) -> list[list[str]]:
    """Every combination of the comma-separated values, as Hydra's `-m` has it. Paths are never split."""
    axes = []
    for key, text in map(_split, arguments):
        values = [text]
        if not is_text(key) and key != "plugins":
            with _explained(key):
                parsed = OverridesParser.create().parse_overrides([f"value={text}"])[0]
                values = list(parsed.sweep_string_iterator()) if parsed.is_sweep_override() else values
        axes.append([f"{key}={value}" for value in values])
    return [list(combination) for combination in product(*axes)]


def to_config(settings: Config | Mapping[Any, Any]) -> Config:
    """A checked Config from a DictConfig or from plain values, whose text is taken literally."""
    if isinstance(settings, Config):
        return settings
    with _explained("settings"):
        layer = settings if isinstance(settings, DictConfig) else _escaped(settings)
        return cast(Config, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Config), layer)))


def _apply(config: Config, given: Mapping[str, str], *, open_backbone: bool) -> Config:
    settings = asdict(config)
    # `train.x` speaks for every stage, so it goes first and `stages.name.x` can still differ.
    for key, text in sorted(given.items(), key=lambda item: not item[0].startswith("train.")):
        *parents, name = key.split(".")
        if key.startswith("train.") and name not in ("streams", "backbone"):
            for changes in settings["stages"].values():
                (changes.get(parents[-1], {}) if len(parents) > 1 else changes).pop(name, None)
        node = settings
        for depth, parent in enumerate(parents):
            is_stage_group = depth == 2 and parents[0] == "stages" and parent in ("dropout", "backbone")
            if is_stage_group or parents == ["trainer", "logger"]:
                node.setdefault(parent, {})
            if not isinstance(node.get(parent), dict):
                groups = [group for group, value in node.items() if isinstance(value, dict)]
                raise unknown("setting", key, [".".join([*parents[:depth], group, name]) for group in groups])
            node = node[parent]
        known = _known_names(parents, node, open_backbone)
        if known is not None and name not in known:
            raise unknown("setting", key, [".".join([*parents, choice]) for choice in known])
        node[name] = _parse(key, text)
    return to_config(settings)


def _known_names(parents: list[str], node: dict[str, Any], open_backbone: bool) -> list[str] | None:
    """None where any name will do."""
    if parents in (["features"], ["folders"], ["mkl", "kernels"], ["trainer", "logger"]) or (
        parents == ["backbone"] and open_backbone
    ):
        return None
    if parents == ["trainer"]:
        return _trainer_arguments()
    if len(parents) > 1 and parents[0] == "stages":
        return [field.name for field in fields(StageConfig)] if len(parents) == 2 else None
    return list(node)


def _trainer_arguments() -> list[str]:
    """Read from Lightning's source, because importing it takes seconds."""
    package = Path(cast(Any, find_spec("lightning")).origin).parent
    tree = ast.parse((package / "pytorch/trainer/trainer.py").read_bytes())
    init = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == "__init__")
    return [argument.arg for argument in init.args.kwonlyargs]


def _split(argument: str) -> tuple[str, str]:
    key, equals, text = argument.partition("=")
    if not equals:
        raise InputError(f"Expected key=value, got {argument!r}.")
    return key.lstrip("+"), text


def is_text(key: str) -> bool:
    is_weights = key.startswith("backbone.") and key.endswith("weights")
    return key in TEXT_KEYS or key.startswith(("features.", "folders.", "data.columns.")) or is_weights


def _parse(key: str, text: str) -> Any:
    if is_text(key) or (key == "backbone.model" and os.path.isdir(os.path.expanduser(text))):  # noqa: PTH111, PTH112
        return None if text in ("", "null") else text
    if key == "plugins" or (key == "blocks" and "hf:" in text):  # lists of paths
        listed = text[1:-1] if text.startswith("[") and text.endswith("]") else text
        paths = [listed] if os.path.isfile(listed) else re.findall(r"""\s*(?:'[^']*'|"[^"]*"|[^,]+)""", listed)  # noqa: PTH113
        return [path.strip(" '\"") for path in paths]
    with _explained(key):
        parsed = OverridesParser.create().parse_overrides([f"value={text}"])[0]
    if parsed.is_sweep_override():
        raise InputError(f"{key}={text} holds several values. Write [{text}] for a list, or add -m for a sweep.")
    return parsed.value()


def _options(group: str) -> list[str]:
    return [path.stem for path in (FOLDER / group).glob("*.yaml")]


def _escaped(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    # Backslashes before `${` escape each other, so they are doubled first.
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


@contextmanager
def _explained(key: str) -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, TypeError) as error:
        where = getattr(error, "full_key", None) or key
        raise InputError(f"Bad value for {where}: {str(error).splitlines()[0]}") from error
