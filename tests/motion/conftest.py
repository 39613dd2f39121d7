import cv2
import numpy as np
import pytest

from actionfuse.motion import dense_trajectories


class Scenes:
    """Clips whose motion is known."""

    @staticmethod
    def texture(height, width, seed=0):
        """Detail at several scales, as in a photograph."""
        noise = np.random.default_rng(seed).normal(size=(3, height, width))
        layers = [sigma * cv2.GaussianBlur(n, (0, 0), sigma) for n, sigma in zip(noise, (1.5, 4, 10), strict=True)]
        return cv2.normalize(sum(layers), None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)

    def film(self, frames, shape=(120, 160), pan=(0, 0), zoom=0, actor=None):
        """The background moves by `pan` per frame; a 40 px square starts at (10, 10) and moves by `actor`."""
        world, clip = self.texture(shape[0] + 200, shape[1] + 200), []
        for t in range(frames):
            move = np.array([[1 + zoom * t, 0, pan[0] * t - 100], [0, 1 + zoom * t, pan[1] * t - 100]], float)
            clip.append(cv2.warpAffine(world, move, shape[::-1], flags=cv2.INTER_CUBIC))
            if actor:
                x, y = 10 + actor[0] * t, 10 + actor[1] * t
                clip[-1][y : y + 40, x : x + 40] = self.texture(40, 40, seed=1)
        return np.stack(clip)


@pytest.fixture(scope="session")
def scenes():
    return Scenes()


@pytest.fixture(scope="session")
def action(scenes):
    return scenes.film(40, actor=(2, 1))


@pytest.fixture(scope="session")
def tracked(action):
    return dense_trajectories(action)
