"""An extractor of your own: python train.py 'plugins=[examples/brightness.py]' 'blocks=[xclip,idt,brightness]'"""

import cv2
import numpy as np

from actionfuse.extractors import Extractor, Recording


class Brightness(Extractor, name="brightness"):
    """How bright each ninth of the picture is, and how much that varies."""

    parts = ("stills-16",)

    def describe(self, recording: Recording) -> np.ndarray:
        greys = [cv2.cvtColor(still, cv2.COLOR_RGB2GRAY) for still in recording.stills(16)]
        cells = np.array([cv2.resize(grey, (3, 3), interpolation=cv2.INTER_AREA).ravel() for grey in greys])
        return np.concatenate([cells.mean(0), cells.std(0)])
