"""Transformers models of each family that are small enough to save in a test."""

import json

import torch

SMALL = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = SMALL | {"image_size": 32, "patch_size": 16, "intermediate_size": 24}
TEXT = SMALL | {"intermediate_size": 24, "vocab_size": 16, "bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 1}
MIT = {"num_frames": 4, "mit_hidden_size": 16, "mit_intermediate_size": 16, "mit_num_attention_heads": 2}
JEPA = {"crop_size": 32, "frames_per_clip": 4, "pred_hidden_size": 12, "pred_num_attention_heads": 1}
# As they are published: with a text tower, a decoder or a classifier.
MODELS = {
    "xclip": ("XCLIPModel", {"vision_config": VISION | MIT, "text_config": TEXT, "projection_dim": 16}),
    "videomae": ("VideoMAEForVideoClassification", VISION | {"num_frames": 4}),
    "timesformer": ("TimesformerForVideoClassification", VISION | {"num_frames": 3}),
    "vjepa2": ("VJEPA2Model", SMALL | JEPA | {"pred_num_hidden_layers": 1}),
    "siglip": ("SiglipModel", {"vision_config": VISION, "text_config": TEXT}),
    "clip": ("CLIPModel", {"vision_config": VISION, "text_config": TEXT}),
    "dinov2": ("Dinov2Model", VISION),
    "dinov2_with_registers": ("Dinov2WithRegistersModel", VISION),
    "vit": ("ViTForImageClassification", VISION),
}
MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)


def save_model(family, folder, seed=0):
    import transformers

    name, settings = MODELS[family]
    cls = getattr(transformers, name)
    torch.manual_seed(seed)
    model = cls(cls.config_class(**settings)).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    return model
