"""Whether a block that has learnt from the training videos gets into the model that predicts."""

from dataclasses import replace

import numpy as np
import pytest

from actionfuse.configs import compose
from actionfuse.fusion.final_model import fit_final
from actionfuse.fusion.fitting import Fitter
from actionfuse.run_folder.features import Features, Traits

TRAIN, TEST = 160, 400


def made_up(validation, tuned_signal, frozen_signal=0.35, **settings):
    """`tuned` knows the training videos by heart, and has `tuned_signal` on all others."""
    random, splits = np.random.default_rng(0), np.repeat(["train", "val", "test"], [TRAIN, validation, TEST])
    labels, ids = np.arange(len(splits)) % 4, np.arange(len(splits)).astype(str)
    signals = {"tuned": np.where(splits == "train", 2, tuned_signal)[:, None], "fair": frozen_signal, "noise": 0}
    blocks = {
        name: signal * random.normal(size=(4, 20))[labels] + random.normal(size=(len(labels), 20))
        for name, signal in signals.items()
    }
    traits = {name: Traits("rbf", "standard", 1.0, name == "tuned", 1.0) for name in blocks}
    features = Features(ids, labels.astype(str), splits, ids, blocks, {}, traits)
    return Fitter(features, splits != "test", replace(compose([]).mkl, **settings), 0)


def on_test(fitter, blocks):
    model = fit_final(fitter, blocks, saved=False)
    probabilities = fitter.predict(model, ~fitter.rows)
    right = model.classes_[probabilities.argmax(1)] == fitter.features.labels[~fitter.rows]
    return model, probabilities, right.mean()


@pytest.mark.parametrize("validation", [0, 8, 40])
def test_a_block_that_only_memorised_leaves_the_frozen_model_as_it_is(validation):
    fitter = made_up(validation, tuned_signal=0)
    model, probabilities, _ = on_test(fitter, ["tuned", "fair", "noise"])
    np.testing.assert_array_equal(probabilities, on_test(fitter, ["fair", "noise"])[1])
    assert np.isfinite(model.held_out_proba_).all()


@pytest.mark.parametrize(("validation", "frozen_signal"), [(3, 0), (8, 0), (40, 0.35)])
def test_a_block_that_learnt_what_the_frozen_ones_miss_is_kept(validation, frozen_signal):
    fitter = made_up(validation, tuned_signal=1.2, frozen_signal=frozen_signal)
    model, _, accuracy = on_test(fitter, ["tuned", "fair", "noise"])
    assert "tuned" in model.kernels_ and accuracy > on_test(fitter, ["fair", "noise"])[2] + 0.1


def test_without_pruning_every_block_stays():
    model, *_ = on_test(made_up(40, tuned_signal=0, prune=False), ["tuned", "fair", "noise"])
    assert list(model.kernels_) == ["tuned", "fair", "noise"]
