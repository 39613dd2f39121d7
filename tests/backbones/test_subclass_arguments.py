from typing import TYPE_CHECKING

from actionfuse.backbones import TResNet, base, build_backbone

if TYPE_CHECKING:  # a constructor's annotations need not exist at run time
    from numbers import Integral


def test_a_subclass_hands_its_keyword_arguments_to_its_parent(monkeypatch):
    monkeypatch.setitem(base.REGISTRY, "small", Small)
    backbone = build_backbone("small", {"extra": 2}, streams=["rgb"], pretrained=False)
    assert (backbone.extra, backbone.handed_on["pretrained"], backbone.num_features) == (2, False, {"rgb": 512})


class Small(TResNet):
    def __init__(self, extra: Integral = 1, **arguments):
        super().__init__(rgb_depth=18, **arguments)
        self.extra, self.handed_on = extra, arguments
