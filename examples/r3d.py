"""A torchvision video model as a backbone.

python train.py plugins=[examples/r3d.py] backbone=r3d
actionfuse predict RUN VIDEO --plugin examples/r3d.py
"""

from torch import Tensor, nn
from torchvision.models import get_model

from actionfuse.backbones import Backbone


class R3D(Backbone, name="r3d"):
    """`model` is r3d_18, mc3_18 or r2plus1d_18, with torchvision's Kinetics-400 weights."""

    mean = (0.43216, 0.394666, 0.37645)
    std = (0.22803, 0.22145, 0.216989)
    clip_length = 16
    input_size = 112
    channels_last = True

    def __init__(self, model: str = "r3d_18", pretrained: bool = True) -> None:
        super().__init__()
        self.net = get_model(model, weights="DEFAULT" if pretrained else None)
        self.num_features = {"rgb": self.net.fc.in_features}
        self.net.fc = nn.Identity()

    def forward(self, clips: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"rgb": self.net(clips["rgb"].transpose(1, 2))}  # torchvision takes (B, C, T, H, W).
