"""A backbone from a file outside the package, small enough to train in a second."""

from torch import nn

from actionfuse.backbones import Backbone


class TinyNet(Backbone, name="tiny_net"):
    streams = ("rgb", "flow")

    def __init__(self, width: int = 8):
        super().__init__()
        self.towers = nn.ModuleDict(
            {
                stream: nn.Sequential(nn.Conv2d(self.channels(stream), width, 4, 4), nn.BatchNorm2d(width), nn.ReLU())
                for stream in self.streams
            }
        )
        self.num_features = dict.fromkeys(self.streams, width)

    def forward(self, clips):
        maps = {stream: self.towers[stream](x.flatten(0, 1)).unflatten(0, x.shape[:2]) for stream, x in clips.items()}
        return {stream: x.mean((1, 3, 4)) for stream, x in maps.items()}
