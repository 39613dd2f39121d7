"""Settings: their types, their defaults (the YAML groups beside this file) and the command line that changes them."""

from actionfuse.configs.composition import compose, override, to_config
from actionfuse.configs.schema import Config, DataConfig, MKLConfig, StageConfig, ViewsConfig
from actionfuse.plumbing.errors import InputError

__all__ = [
    "Config",
    "DataConfig",
    "InputError",
    "MKLConfig",
    "StageConfig",
    "ViewsConfig",
    "compose",
    "override",
    "to_config",
]
