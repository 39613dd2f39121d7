"""A run behind HTTP. It needs the extra `serve`."""

from actionfuse.serving.app import create_app
from actionfuse.serving.uploads import Limits

__all__ = ["Limits", "create_app"]
