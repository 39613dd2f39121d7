"""From the names in `blocks` to the extractors of a timeline."""

from actionfuse.backbones.pretrained import HUB_FILE, DownloadError
from actionfuse.configs import Config, InputError
from actionfuse.extractors.base import Extractor
from actionfuse.extractors.choice import choose_extractors, compute_type, model_folders
from actionfuse.extractors.hf_model import HFExtractor
from actionfuse.extractors.hf_steps import HFSteps
from actionfuse.extractors.layout_steps import HUB_MODEL, LayoutSteps
from actionfuse.extractors.steps import MotionSteps
from actionfuse.plumbing.streams import STREAMS

STEP_BLOCKS = ("motion", "figure", "layout", "xclip")


def choose_for_timeline(config: Config) -> list[Extractor]:
    """One for each block but the streams. Those that are no StepExtractor describe windows."""
    if config.features:
        raise InputError("A timeline cannot use features.*, which has one row a video. Write an extractor instead.")
    return [_extractor(block, config) for block in config.blocks if block not in STREAMS]


def _extractor(block: str, config: Config) -> Extractor:
    if block in ("motion", "figure"):
        return MotionSteps(block)
    if block == "layout":
        return _layout(config)
    (extractor,) = choose_extractors(config, [], [block])
    if extractor.needs_fit:
        raise InputError(f"The block {block} has to be fitted to whole videos, so a timeline cannot use it.")
    if isinstance(extractor, HFExtractor) and HFSteps.can_drive(extractor):
        network, extractor = extractor.network, HFSteps(**extractor.settings())
        extractor.network = network
    return extractor


def _layout(config: Config) -> LayoutSteps:
    folder = model_folders(config).get("layout")
    try:
        return LayoutSteps.fetched(folder, compute_type(config))
    except DownloadError as error:
        raise InputError(
            f"Could not download {HUB_MODEL}. Fetch https://huggingface.co/{HUB_MODEL} elsewhere and add "
            "folders.layout=FOLDER, or leave the block out with 'blocks=[motion,figure]'."
        ) from error
    except ValueError as error:
        raise InputError(f"folders.layout: {folder} must hold a ResNet-18's weights as {HUB_FILE}.") from error
