"""The fine-tuned network as an ONNX file that carries its class names and preprocessing."""

import json
import logging
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import nn

from actionfuse.backbones import Network
from actionfuse.configs import InputError
from actionfuse.datamodules.store import FLOW_BOUND, REFERENCE_SIDE
from actionfuse.plumbing.files import atomic
from actionfuse.plumbing.streams import NO_MOTION
from actionfuse.recognizer.networks import clip_format, open_streams
from actionfuse.run_folder.run import Run

INSTEAD = "For a small copy of the run that gives its labels, use: actionfuse export RUN DIR"


class _Flat(nn.Module):
    """Tensors in, tensors out: per stream its features and, if it was fine-tuned, its logits."""

    def __init__(self, network: Network, outputs: Sequence[str]) -> None:
        super().__init__()
        self.network, self.outputs = network, outputs

    def forward(self, clips: list[torch.Tensor]) -> list[torch.Tensor]:
        result = self.network(dict(zip(self.network.streams, clips, strict=True)))
        return [getattr(result[stream], name).mean(1) for stream in self.network.streams for name in self.outputs]


def export_onnx(run: Run, file: Path, plugins: Sequence[str | Path] = ()) -> str:
    """Returns what the graph does and does not hold, in words."""
    run.check_clips("onnx", "Its model is no single network. actionfuse export writes a small copy of it.")
    if not run.settings_of("streams"):
        raise InputError(
            f"ONNX holds only a run's own network, the blocks rgb and flow, and this run has neither. {INSTEAD}"
        )
    if not find_spec("onnxscript"):
        raise InputError("ONNX export needs two more packages: pip install onnx onnxscript")
    streams = open_streams(run, plugins)
    network, form, views = streams.network, clip_format(streams.network), streams.views
    chunks, side = form.clip_length or views.chunks, form.input_size or views.size
    outputs = ["features", "logits"] if streams.fine_tuned == streams.network_streams else ["features"]
    examples = [
        torch.zeros(2, chunks, network.backbone.channels(s), side, side, dtype=torch.uint8) for s in form.streams
    ]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Flat(network, outputs).eval(),
            (examples,),
            input_names=list(form.streams),
            output_names=[f"{stream}_{name}" for stream in form.streams for name in outputs],
            dynamic_shapes=([{0: "batch"}] * len(examples),),
            verbose=False,
        )
    assert program is not None
    preprocessing = {
        "layout": "uint8 (batch, chunks, channels, height, width); the graph normalises",
        "fps": run.store_settings.fps,
        "chunks": chunks,
        "max_stride": views.max_stride,
        "size": side,
        "rgb": "RGB, 0 to 255",
        "flow": {
            "method": "actionfuse.motion.tvl1",
            "short_side": run.store_settings.flow_size,
            "fields": form.flow_fields,
            "channels": "dx and dy of each field in turn, centred on the chunk's frame",
            "value": f"{NO_MOTION} + {NO_MOTION - 1} / {FLOW_BOUND} * pixels at short side {REFERENCE_SIDE}, 1-255",
        },
    }
    contents = _contents(run, form.streams, has_logits="logits" in outputs)
    texts = {"classes": json.dumps(run.record.classes), "preprocessing": json.dumps(preprocessing)}
    program.model.metadata_props.update(texts, contents=contents)
    with atomic(file) as partial:
        program.save(partial, external_data=False)
    return contents


def _contents(run: Run, streams: Sequence[str], *, has_logits: bool) -> str:
    others = [block for block in run.metrics.get("blocks_used", run.record.blocks) if block not in streams]
    lacking = ["decoding", "the choice of frames", *["optical flow"] * ("flow" in streams)]
    lacking += [f"the block {block}" for block in others]
    gives = (
        "features and each stream's own logits. The run's labels come from the fused classifier, and can differ"
        if has_logits
        else "features only. It was not fine-tuned, so the graph cannot classify"
    )
    return (
        f"It holds the network ({' and '.join(streams)}), which gives {gives}.\n"
        f"It does not hold {', '.join(lacking)} or the fused classifier.\n{INSTEAD}"
    )
