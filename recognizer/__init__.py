"""A finished run as users meet it. torch is loaded only when a network is."""

from actionfuse.recognizer.prediction import Prediction, Recognizer
from actionfuse.run_folder.features import read_features
from actionfuse.run_folder.run import Run
from actionfuse.timelines.segments import Segment

__all__ = ["Prediction", "Recognizer", "Run", "Segment", "read_features"]
