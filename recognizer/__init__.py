"""A finished run as users meet it. torch is loaded only when a network is."""

from actionfuse.recognizer.features import read_features
from actionfuse.recognizer.prediction import Prediction, Recognizer
from actionfuse.recognizer.run import Run
from actionfuse.recognizer.timeline import Segment

__all__ = ["Prediction", "Recognizer", "Run", "Segment", "read_features"]
