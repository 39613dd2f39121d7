"""The format of run.json, and the way from each released format to today's."""

from dataclasses import dataclass
from typing import Any

FORMAT = 2


@dataclass(frozen=True)
class Record:
    """run.json: all that is settled before the first epoch. A change to what it holds is a new format."""

    config: dict[str, Any]
    inputs: dict[str, str]  # digests of the plugins, feature files and starting weights
    contents: dict[str, str]  # by id, a digest of each listed video with its label and given split
    videos: dict[str, dict[str, str]]  # by id, the content, split, group and file digest of each video in use
    left_out: dict[str, str]
    classes: list[str]
    blocks: list[str]
    notes: list[str]
    store: dict[str, Any]  # the StoreSettings
    extractors: list[dict[str, Any]]  # each one's kind, blocks and settings
    flip: bool  # whether a mirrored video is taken to keep its class
    own_split: bool  # whether the test videos were chosen here and not given
    inherited: list[str]  # the content of the videos that the starting weights were trained on
    format: int = FORMAT


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of a run.json of any released format, as today's would hold it."""
    return _from_format_1(stored) if stored["format"] == 1 else stored


def format_1_traits(block: str, has_logits: bool) -> dict[str, Any]:
    """A file of features did not say how its blocks are fused, or what they cost."""
    kernel, scaling = "linear" if block == "idt" else "rbf", "l2" if block in ("rgb", "flow") else "auto"
    return {"kernel": kernel, "scaling": scaling, "prior": 1.0, "saw_training": has_logits, "seconds": None}


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    config, data = old["config"], old["config"]["data"]
    dtype = "float32" if str(config["trainer"].get("precision")).startswith("32") else None
    streams = [block for block in old["blocks"] if block in ("rgb", "flow")]
    extractors = []
    for block in old["blocks"]:
        if block in config["features"]:
            kind, settings = "table", {"block": block, "columns": old["columns"][block], "unused": {}}
        elif block == "idt":
            vocabulary = {"components": config["fisher_components"], "fitted": True, "seed": config["seed"]}
            kind, settings = "idt", vocabulary | {"mirror": data["flip"]}
        elif block not in streams:
            model = "vit_small_patch14_dinov2.lvd142m" if block == "dinov2" else block
            kind, settings = "timm", {"block": block, "model": model, "views": config["frozen"], "dtype": dtype}
        else:
            continue
        extractors.append({"kind": kind, "blocks": [block], "settings": settings})
    if streams:
        network = {"backbone": config["backbone"], "network_streams": old["streams"], "fine_tuned": old["fine_tuned"]}
        settings = network | {
            "blocks": streams,
            "classes": len(old["classes"]),
            "views": config["test"],
            "dtype": dtype,
        }
        extractors.append({"kind": "streams", "blocks": streams, "settings": settings})
    tracking = {"track_size": 256, "tracked_frames": None, "brighten": False}
    sizes = {name: data[name] for name in ("decoder", "frame_size", "flow_size", "trajectories")}
    kept = ("inputs", "contents", "videos", "left_out", "classes", "blocks", "notes", "inherited")
    fusion = config["mkl"] | {"prune": False, "calibration": "shared"}
    return {name: old[name] for name in kept} | {
        "config": config | {"data": data | tracking, "fisher_vocabulary": "fitted", "mkl": fusion},
        "store": sizes | tracking | {"fps": old["fps"], "loop_short": False, "still_size": 256},
        "extractors": extractors,
        "flip": data["flip"],
        "own_split": False,
        "format": FORMAT,
    }
