from collections import Counter

import pytest
import torch
from lightning import Callback

from actionfuse.lightning_module import configure, train
from actionfuse.plumbing.files import read_arrays
from actionfuse.recognizer import Recognizer

pytestmark = pytest.mark.gpu


class LayerOutputs(Callback):
    def __init__(self):
        self.kinds = Counter()

    def on_train_start(self, trainer, module):
        def count(_, __, output):
            self.kinds[output.dtype, output.is_cuda, output.is_contiguous(memory_format=torch.channels_last)] += 1

        self.hooks = [m.register_forward_hook(count) for m in module.modules() if isinstance(m, torch.nn.BatchNorm2d)]

    def on_train_batch_end(self, *_):
        for hook in self.hooks:
            hook.remove()


def test_a_full_run_on_real_video_in_bf16_and_channels_last(real_data, tmp_path):
    root = tmp_path / "part"
    root.mkdir()
    for label in ("catch", "dribble", "push"):
        (root / label).symlink_to(real_data / "hmdb10" / label)
    data = ["data=hmdb51", f"data.root={root}", f"data.splits={real_data / 'hmdb51_splits'}"]
    config = configure([*data, "train.epochs=3"])
    config.output_dir, config.trainer["callbacks"] = str(tmp_path / "run"), [outputs := LayerOutputs()]
    run = train(config)
    assert config.recipe == "gpu" and set(outputs.kinds) == {(torch.bfloat16, True, True)}
    assert run.metrics["n_test"] == 90 and run.metrics["final"] > 0.8

    scores = read_arrays(run.scores_file)
    for device, tolerance in (("cuda", 0.01), ("cpu", 0.05)):
        prediction = Recognizer.load(run.folder, device=device).predict(root / f"{scores['ids'][0]}.mp4")
        assert list(prediction.probabilities.values()) == pytest.approx(scores["probabilities"][0], abs=tolerance)
    Recognizer.load(run.folder).explain(root / f"{scores['ids'][0]}.mp4", tmp_path / "explained.mp4")
    assert (tmp_path / "explained.mp4").stat().st_size
