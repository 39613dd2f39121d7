"""From the `data` settings to annotated recordings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, replace

from actionfuse.configs import DataConfig, InputError
from actionfuse.datamodules.annotations import read_annotations
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import Video, some
from actionfuse.datamodules.listing import Listing
from actionfuse.plumbing.files import value_digest
from actionfuse.results.text import counted, describe_left_out
from actionfuse.timelines.stretches import Stretch, annotated, independent


def list_recordings(data: DataConfig, cache: Cache) -> Listing:
    """Its `recordings` are those that open, with their headers."""
    listing = read_annotations(data)
    if not (readable := cache.inspect(listing.recordings, data.fps)):
        raise InputError(describe_left_out(cache.left_out))
    return replace(listing, recordings=readable)


def stretches_of(listing: Listing) -> list[Stretch]:
    return independent(annotated(listing))


def contents_of(listing: Listing) -> dict[str, str]:
    """By id, a digest of each stretch with its annotations and its given split."""
    return {
        each.video.id: value_digest([each.video.content, each.video.split, each.video.group, *map(astuple, each.truth)])
        for each in stretches_of(listing)
    }


def trainable_classes(stretches: list[Stretch], gaps: str) -> list[str]:
    training = [each for each in stretches if each.video.split in (None, "train")]
    classes = sorted({str(segment.label) for each in training for segment in each.truth})
    if not classes:
        raise InputError("The training recordings have no annotated segment, so there is nothing to learn.")
    if len(classes) == 1 and gaps == "ignore":
        raise InputError(f"With data.gaps=ignore there is nothing to tell {classes[0]!r} from. Leave that setting out.")
    if len(classes) == 1 and all(each.presence(classes).all() for each in training):
        raise InputError(f"All of the training time is {classes[0]!r}, so there is nothing to tell it from.")
    if untrained := sorted({str(segment.label) for each in stretches for segment in each.truth} - set(classes)):
        raise InputError(f"These classes are in no readable training recording: {some(untrained, 20)}.")
    return classes


def timeline_hint(videos: Sequence[Video]) -> list[str]:
    """For a list of clips that looks like marks in long recordings."""
    files = sum(count > 1 for count in Counter(video.path for video in videos if video.span).values())
    hint = (
        f"There are several segments in {counted(files, 'file')}, and each is taken as a clip. To label whole "
        "recordings, and learn the time between as background, add task=timeline. task=clips silences this note."
    )
    return [hint] * bool(files)
