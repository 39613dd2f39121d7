"""Fits motion/vocabulary.npz, the Fisher vocabulary that ships with the package, on the training clips of hmdb10."""

import numpy as np
from measure import hmdb10_settings

from actionfuse.configs import compose
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.listing import list_videos
from actionfuse.datamodules.store import StoreSettings
from actionfuse.motion.fisher import SHIPPED_COMPONENTS, SHIPPED_FILE, FisherEncoder

if __name__ == "__main__":
    data, cache = compose(hmdb10_settings()).data, Cache()
    settings = StoreSettings.of(data, 30.0, 0)
    videos = cache.inspect([video for video in list_videos(data).videos if video.split == "train"])
    tracks = (cache.stored(video, settings).trajectories() for video in cache.fill(videos, settings, ["tracks"]))
    encoder = FisherEncoder.fit(tracks, videos=len(videos), components=SHIPPED_COMPONENTS, mirror=True, hog=False)
    arrays = {name: a.astype(np.float32) if a.dtype.kind == "f" else a for name, a in encoder.to_arrays().items()}
    np.savez_compressed(SHIPPED_FILE, **arrays)
