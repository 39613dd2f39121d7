"""The rows of time steps in the feature cache. A piece of a recording is decoded once for all extractors."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from actionfuse.datamodules import steps
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.decoding import Header, Source, UnreadableVideo
from actionfuse.datamodules.isolation import Workers
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors.base import Outputs
from actionfuse.extractors.feature_cache import MOST_THREADS, checked, shelf_of
from actionfuse.extractors.steps import Cuts, StepExtractor
from actionfuse.plumbing.errors import InputError
from actionfuse.plumbing.sealed import Entry
from actionfuse.plumbing.sharing import share_out


def count_pieces(header: Header) -> int:
    return math.ceil(steps.count_steps(header.seconds) / steps.PIECE)


@contextmanager
def shared(extractors: Sequence[StepExtractor], threads: int) -> Iterator[None]:
    """Entered while that many threads call `describe_piece`."""
    with ExitStack() as stack:
        for extractor in extractors:
            stack.enter_context(extractor.shared_by(threads))
        yield


def describe_piece(
    extractors: Sequence[StepExtractor], source: Source, header: Header, number: int, workers: Workers
) -> list[tuple[Outputs, dict]]:
    """Each extractor's outputs, with a note on their seconds and the file's damage. Decoding counts for `Cuts`."""
    if isinstance(source, Path | bytes):
        piece = workers.run(steps.read_piece, source, header, number)
    else:
        piece = steps.read_piece(source, header, number)
    results = []
    for extractor in extractors:
        start = time.perf_counter()
        outputs = checked(extractor.extract_steps(piece.steps), f"the steps from {number * steps.PIECE}")
        seconds = piece.seconds if isinstance(extractor, Cuts) else time.perf_counter() - start
        results.append((outputs, {"seconds": seconds, "damage": piece.damage}))
    return results


class StepCache:
    """`videos` are always whole recordings."""

    def __init__(self, extractors: Sequence[StepExtractor], cache: Cache, settings: StoreSettings) -> None:
        self.extractors, self.cache = [Cuts(), *extractors], cache
        self._shelves = [shelf_of(cache.folder, each.fingerprint(settings), steps.FORMAT) for each in self.extractors]
        self._entries: dict[tuple[str, int], list[Entry]] = {}

    def fill(self, videos: Sequence[Video]) -> list[Video]:
        """Compute what is missing, on all cores and ranks, and return the videos that could be decoded."""
        pieces = {f"{v.digest}-{number}": (v, number) for v in videos for number in range(count_pieces(v.header))}
        reasons: dict[str, str] = {}

        def compute(name: str) -> None:
            video, number = pieces[name]
            entries = self._of(video, number)
            missing = [at for at, entry in enumerate(entries) if not entry.is_sound()]
            try:
                wanted = [self.extractors[at] for at in missing]
                results = describe_piece(wanted, Path(video.path), video.header, number, workers)
            except UnreadableVideo as error:
                reasons[video.digest] = error.reason
                return
            for at, (outputs, note) in zip(missing, results, strict=True):
                entries[at].write_arrays(outputs, note)

        def is_done(name: str) -> bool:
            return pieces[name][0].digest in reasons or all(entry.is_sound() for entry in self._of(*pieces[name]))

        rank, locks = self.cache.rank, self.cache.folder / "locks" / "features"
        threads = min(MOST_THREADS, rank.cores, len(pieces))
        with Workers() as workers, shared(self.extractors, threads):
            share_out("Time steps", list(pieces), is_done=is_done, do=compute, locks=locks, rank=rank, threads=threads)
        self.cache.left_out |= {video.id: reasons[video.digest] for video in videos if video.digest in reasons}
        return [video for video in videos if video.digest not in reasons]

    def piece(self, video: Video, number: int) -> Outputs:
        entries = self._of(video, number)
        if not all(entry.is_sound() and entry.exists() for entry in entries):
            raise InputError(f"The cache in {self.cache.folder} was changed meanwhile. Give the same command again.")
        return {name: rows for entry in entries for name, rows in entry.read_arrays().items()}

    def seconds(self, videos: Sequence[Video]) -> dict[str, float]:
        """What each block cost, now or when it was cached."""
        pieces = [self._of(video, number) for video in videos for number in range(count_pieces(video.header))]
        costs = [sum(entry.note["seconds"] for entry in own) for own in zip(*pieces, strict=True)]
        cores = min(MOST_THREADS, self.cache.rank.cores)
        return {each.blocks[0]: cost / cores for each, cost in zip(self.extractors, costs, strict=True)}

    def damage(self, video: Video) -> str:
        return max(self._of(video, number)[0].note["damage"] for number in range(count_pieces(video.header)))

    def _of(self, video: Video, number: int) -> list[Entry]:
        if (video.digest, number) not in self._entries:
            name = Path(video.digest[:2], f"{video.digest}-{number}")
            paths = (
                shelf / name if each.cached else None
                for shelf, each in zip(self._shelves, self.extractors, strict=True)
            )
            self._entries[video.digest, number] = list(map(Entry, paths))
        return self._entries[video.digest, number]
