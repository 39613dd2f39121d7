"""Finding a video by its name, where the path that was written down leads nowhere."""

from collections import defaultdict
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath

from actionfuse.datamodules.catalog import bare, find_videos, normalised
from actionfuse.plumbing.errors import InputError


class Lookup:
    """The videos below a folder, which is searched on first use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in find_videos(self.folder):
            found[_key(path.as_posix())[0]].append(path)
        return dict(found)

    def find(self, written: str, place: str, *, whole: bool = False) -> Path | None:
        """The video of that name with the most folders in common, or with all of them if `whole`.

        Case, extension and spaces for underscores only settle ties: copies and uploads change them.
        """
        key, name = _key(written), PurePosixPath(written).name
        scores = {
            path: (_shared_tail(written, path), name in (path.name, bare(path.name)))
            for path in self.by_name.get(key[0], [])
        }
        best = [path for path, score in scores.items() if score == max(scores.values())]
        if not best or (whole and scores[best[0]][0] < len(key)):
            return None
        if len(best) > 1:
            raise InputError(f"{place}: {written} could be {best[0]} or {best[1]}. Keep one, or give more of its path.")
        return best[0]


def _shared_tail(written: str, path: Path) -> int:
    """How many parts the two have in common, from the name up."""
    pairs = zip(_key(written), _key(path.as_posix()), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _key(path: str) -> list[str]:
    *folders, name = PurePosixPath(normalised(path).casefold().replace(" ", "_")).parts or ("",)
    return [bare(name), *reversed(folders)]
