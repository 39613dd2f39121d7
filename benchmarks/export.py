"""How fast a GPU exports hmdb10's features with the views of recipe=gpu. The weights are random.

python benchmarks/export.py [VIDEOS]
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import torch
from measure import best_seconds, hmdb10_settings, print_table

from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.listing import list_videos
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors.feature_cache import rows_of
from actionfuse.extractors.network import build_network
from actionfuse.extractors.streams import StreamExtractor
from actionfuse.lightning_module import configure
from actionfuse.plumbing.sharing import Rank
from actionfuse.plumbing.streams import STREAMS


def main(count: int) -> None:
    config, cache = configure([*hmdb10_settings(), "recipe=gpu"]), Cache()
    settings = StoreSettings.of(config.data, 30.0, 256)
    videos = cache.fill(cache.inspect(list_videos(config.data).videos[:count]), settings, STREAMS)
    recordings = {video.id: cache.stored(video, settings, STREAMS) for video in videos}
    extractor = StreamExtractor(config.backbone, STREAMS, STREAMS, STREAMS, 10, asdict(config.test), None)
    extractor.use(build_network(config.backbone, STREAMS, 10, pretrained=False), None)
    extractor.cached = False
    ready = {s: torch.from_numpy(v).to(extractor.device) for s, v in extractor.clips(recordings[videos[0].id]).items()}

    def network_alone() -> None:
        for _ in videos:
            extractor._fast(ready)["rgb"].features.cpu()

    def threads_alone() -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(extractor.extract, recordings.values()))

    contenders = {
        "loaded by 8 threads": threads_alone,
        "ours, with the start of its workers": lambda: rows_of(extractor, recordings, Rank()),
        "the network alone, on views that are on the device": network_alone,
    }
    rows = [[name, f"{len(videos) / seconds:.1f}"] for name, seconds in best_seconds(contenders, rounds=1).items()]
    print_table(f"Export of {len(videos)} videos on {extractor.device}", ["", "videos per second"], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
