"""Video networks as plain nn.Modules: the built-in backbones, users' own, and the classifiers on top."""

from actionfuse.plumbing.plugins import load_plugins

from .base import Backbone, backbone_class
from .build import backbone_arguments, build_backbone
from .hf_backbone import HFBackbone
from .inference import for_inference
from .network import Network, StreamOutput
from .precision import fast_dtype
from .resnet import ResNet
from .saliency import grad_cam
from .st_multiplier import STMultiplier
from .st_resnet import STResNet
from .t_resnet import TResNet
from .timm_model import TimmModel
from .transfer import transfer_weights

__all__ = [
    "Backbone",
    "HFBackbone",
    "Network",
    "ResNet",
    "STMultiplier",
    "STResNet",
    "StreamOutput",
    "TResNet",
    "TimmModel",
    "backbone_arguments",
    "backbone_class",
    "build_backbone",
    "fast_dtype",
    "for_inference",
    "grad_cam",
    "load_plugins",
    "transfer_weights",
]
