"""Users' Python files, and the names that their classes register."""

import hashlib
import importlib.util
import sys
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from actionfuse.plumbing.files import file_digest

_DIGESTS: dict[type, str] = {}
_REGISTRIES: list[Registry[Any]] = []


class Registry[Class: type](dict[str, Class]):
    """Classes of one `kind` by name."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        _REGISTRIES.append(self)

    def add(self, name: str, cls: Class) -> None:
        if name in self:
            raise ValueError(
                f"The {self.kind} name '{name}' is taken by {self[name].__name__}; give {cls.__name__} another name."
            )
        self[name] = cls
        code_digest(cls)


def load_plugins(paths: Iterable[str | Path]) -> None:
    """Import each Python file once, which registers the backbones and extractors that it defines."""
    for path in paths:
        _import_file(Path(path).expanduser().resolve())


def code_digest(cls: type) -> str:
    """Of the class's file as it was when the class was registered, since that is the code that runs."""
    if cls not in _DIGESTS:
        file = _source_file(cls)
        _DIGESTS[cls] = file_digest(file) if file and file.is_file() else uuid.uuid4().hex
    return _DIGESTS[cls]


def _source_file(cls: type) -> Path | None:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return Path(file).resolve() if file else None


def _import_file(path: Path) -> None:
    # A name of its own keeps a user's resnet.py or kernels.py from hiding another module.
    name = f"actionfuse_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    loaded = [cls for registry in _REGISTRIES for cls in registry.values() if _source_file(cls) == path]
    if loaded and path.is_file() and code_digest(loaded[0]) != file_digest(path):
        raise ValueError(f"The plugin {path} has changed since this process loaded it. Start Python again.")
    if name in sys.modules or loaded:
        return
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise ValueError(f"The plugin {path} is not an existing .py file.")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        # Leave no trace, so that the file can be loaded again once it is mended.
        del sys.modules[name]
        for registry in _REGISTRIES:
            for added in [key for key, cls in registry.items() if cls.__module__ == name]:
                del registry[added]
        raise
