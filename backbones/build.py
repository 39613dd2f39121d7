"""From a name and settings to a backbone."""

import inspect
from annotationlib import Format
from collections.abc import Mapping, Sequence
from typing import Any

from .base import Backbone, backbone_class, checked_streams


def backbone_arguments(name: str) -> dict[str, Any]:
    """The constructor's arguments with their defaults; None for one that has no default."""
    return {key: None if p.default is p.empty else p.default for key, p in _parameters(name).items()}


def build_backbone(
    name: str, arguments: Mapping[str, Any], *, streams: Sequence[str] | None = None, pretrained: bool = True
) -> Backbone:
    """The backbone that is registered as `name`, built with the constructor's `arguments`.

    `streams` and `pretrained` narrow the arguments of those names, where the constructor has them.
    """
    parameters = _parameters(name)
    for key in arguments:
        if key not in parameters:
            raise ValueError(f"backbone={name} has no argument '{key}'. It takes: {', '.join(parameters) or 'none'}.")
    values = dict(arguments)
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and values.get(key) is None:
            raise ValueError(f"backbone={name} needs backbone.{key}=...")
    if "pretrained" in parameters and not pretrained:
        values["pretrained"] = False
    if "streams" in parameters and streams is not None:
        offered = checked_streams(
            values.get("streams") or backbone_arguments(name)["streams"] or backbone_class(name).streams
        )
        values["streams"] = tuple(stream for stream in offered if stream in streams)
        if not values["streams"]:
            raise ValueError(f"backbone={name} is set to read {' and '.join(offered)}, not {' or '.join(streams)}.")
    return backbone_class(name)(**values)


def _parameters(name: str) -> dict[str, inspect.Parameter]:
    """A constructor that takes **kwargs is taken to hand them to its parent's."""
    found: dict[str, inspect.Parameter] = {}
    for cls in backbone_class(name).__mro__:
        if issubclass(cls, Backbone) and "__init__" in vars(cls):
            # An annotation may name what is imported only for type checkers.
            signature = inspect.signature(vars(cls)["__init__"], annotation_format=Format.FORWARDREF)
            _, *parameters = signature.parameters.values()
            found = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)} | found
            if all(p.kind != p.VAR_KEYWORD for p in parameters):
                break
    return found
