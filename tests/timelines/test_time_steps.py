import json

import numpy as np
import pytest
import torch
import torchvision
from hub_models import MEAN, STD, save_model
from safetensors.torch import save_file
from videos import encode, number_of, numbered, sliding

from actionfuse.configs import InputError, compose
from actionfuse.datamodules import steps
from actionfuse.datamodules.decoding import decode, read_header
from actionfuse.extractors.base import extractor_class
from actionfuse.extractors.step_cache import count_pieces
from actionfuse.extractors.step_choice import choose_for_timeline
from actionfuse.motion.cells import PLAIN, cell_histograms, figure_vectors, grid_vectors


def in_pieces(source):
    header = read_header(source)
    return [step for number in range(count_pieces(header)) for step in steps.read_piece(source, header, number).steps]


@pytest.mark.parametrize("fps", [4, 25, 60])
def test_pieces_give_the_steps_of_one_pass_with_the_same_motion_at_any_rate(fps, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "PIECE", 5)
    images = sliding([(8 * n / fps, 0) for n in range(3 * fps)])
    video = encode(tmp_path / "video.mp4", images, fps=fps, options={"g": "7"})
    pieces, whole = in_pieces(video), list(steps.steps_of(decode(video, short_side=steps.SIDE)))
    assert len(pieces) == 15 and len(whole) >= 13 and not any(step.is_cut for step in pieces)
    for piece, step in zip(pieces, whole, strict=False):
        assert np.array_equal(piece.image, step.image) and np.array_equal(piece.cells, step.cells)
    # 8 of 64 pixels a second are 1.6 of the flow's 128 in half a step, and a vector gives 0.3 to its own direction.
    rightwards = np.mean([step.cells[:, 8:, PLAIN, 0] for step in whole[:12]])
    assert rightwards == pytest.approx(0.3 * 1.6, rel=0.2)


def test_each_step_shows_its_own_moment_also_through_a_pause(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "PIECE", 10)
    times = [*np.arange(30) / 30, *(8 + np.arange(30) / 30)]
    shown = [number_of(step.image) for step in in_pieces(encode(tmp_path / "pause.mkv", numbered(60), times=times))]
    assert shown == [3, 9, 15, 21, 27, *[29] * 35, 33, 39, 45, 51, 57]


def test_a_cut_is_found_and_is_no_motion():
    shots = [sliding([(n / 3, 0) for n in range(count)], seed=count) for count in (24, 36)]
    found = in_pieces(np.stack([*shots[0], *shots[1]]))
    assert [number for number, step in enumerate(found) if step.is_cut] == [4]
    assert max(step.cells.sum() for step in found) < 1.3 * found[1].cells.sum()


def test_the_grid_knows_where_and_which_way_and_the_figure_does_not():
    def described(left, mirrored=False):
        flow = np.zeros((96, 128, 2), np.float32)
        flow[32:48, left : left + 24], flow[48:64, left : left + 8] = (2, 1), (0, -2)
        cells = cell_histograms(np.ascontiguousarray(flow[:, ::-1] * np.float32([-1, 1])) if mirrored else flow)[None]
        return grid_vectors(cells)[0], figure_vectors(cells)[0]

    grid, figure = described(24)
    for other_grid, other_figure in (described(80), described(24, mirrored=True)):
        assert other_figure == pytest.approx(figure, abs=1e-3) and np.abs(other_grid - grid).max() > grid.max() / 3


def stored(folder, *settings):
    """The one block of these settings, as a run reads it back."""
    (chosen,) = choose_for_timeline(compose(["trainer.precision=32", *settings]))
    again = extractor_class(chosen.kind)(**json.loads(json.dumps(chosen.settings())))
    chosen.save(file := chosen.file(folder / "run/models"), folder / "shared")
    again.load(file, "cpu")
    assert again.fingerprint(None) == chosen.fingerprint(None)
    return again


def noise(count, shape, cuts=()):
    images = np.random.default_rng(0).integers(256, size=(count, *shape, 3), dtype=np.uint8)
    return [steps.Step(image, None, number in cuts) for number, image in enumerate(images)]


def pixels(shown, mean, std):
    return torch.tensor((np.stack([step.image for step in shown]) / 255 - mean) / std).permute(0, 3, 1, 2).float()


@torch.no_grad()
def test_the_layout_is_the_third_stage_of_a_resnet_from_a_local_folder(tmp_path):
    torch.manual_seed(0)
    model, shown = torchvision.models.resnet18().eval(), noise(5, (128, 160))
    with pytest.raises(InputError, match="must hold a ResNet-18"):
        stored(tmp_path, "blocks=[layout]", f"folders.layout={tmp_path}")
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    rows = stored(tmp_path, "blocks=[layout]", f"folders.layout={tmp_path}").describe_steps(shown)
    stages = torch.nn.Sequential(*list(model.children())[:7], torch.nn.AdaptiveAvgPool2d(3))
    expected = stages(pixels(shown[::2], (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))).flatten(1).sqrt().numpy()
    assert np.abs(rows[::2] - expected).max() < 0.01 and np.abs(rows[1] - expected[:2].mean(0)).max() < 0.01


@torch.no_grad()
def test_xclip_sees_each_shot_as_a_clip_of_its_own(tmp_path):
    model, shown = save_model("xclip", tmp_path / "model"), noise(17, (32, 32), cuts=[5])
    rows = stored(tmp_path, "blocks=[xclip]", f"folders.xclip={tmp_path / 'model'}").describe_steps(shown)
    expected = model.bfloat16().float().vision_model(pixels(shown[6::3], MEAN, STD)).pooler_output.numpy()
    assert rows.shape == (17, 24) and np.abs(rows[5:] - expected.repeat(3, 0)).max() < 0.01
