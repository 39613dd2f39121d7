"""`stored` holds a model of each format, with its answers when it was saved. They are never written again."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from actionfuse.kernels import MKLClassifier
from actionfuse.kernels.model_file import FORMAT
from actionfuse.kernels.storage import read_state, write_state
from actionfuse.plumbing.errors import InputError
from actionfuse.plumbing.files import naming_damage

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_model_answers_as_it_did_also_when_saved_again(tmp_path, version):
    then = json.loads((STORED / f"format_{version}.json").read_text())
    first = MKLClassifier.load(STORED / f"format_{version}.safetensors")
    first.save(tmp_path / "again")
    for model in (first, MKLClassifier.load(tmp_path / "again")):
        np.testing.assert_allclose(model.predict_proba(then["X"]), then["probabilities"], atol=1e-5)
        np.testing.assert_allclose(model.novelty(then["X"]), then.get("novelty", 0), atol=1e-3)
        assert model.is_unsure(then["X"]).tolist() == then.get("unsure", [False] * 4)
        assert model.n_features_in_ == 6


def test_only_named_fields_are_saved(tmp_path):
    model = MKLClassifier(random_state=np.random.RandomState(0)).fit(np.eye(4), [0, 0, 1, 1])
    model.scribble_ = 1
    model.save(tmp_path / "model")
    saved = read_state(tmp_path / "model", FORMAT)[1]
    assert set(vars(model)) - set(saved) == {"scribble_", "held_out_proba_", "learning_curve_"}


@pytest.mark.parametrize(("version", "times"), [(FORMAT, 1), (FORMAT + 1, 0)])
def test_opening_a_run_adds_nothing_to_the_refusal(tmp_path, version, times):
    write_state(path := tmp_path / "model", version, {})
    with pytest.raises(InputError) as refusal, naming_damage(path):
        MKLClassifier.load(path)
    assert str(refusal.value).count("is damaged") == times


def test_later_and_foreign_files_are_refused(tmp_path):
    write_state(path := tmp_path / "model", FORMAT + 1, {})
    with pytest.raises(ValueError, match=f"has format {FORMAT + 1}.*Upgrade"):
        MKLClassifier.load(path)
    for write in (lambda: write_state(path, FORMAT, {}), lambda: save_file({"weight": np.ones(2)}, path)):
        write()
        with pytest.raises(ValueError, match="damaged, or is not a model"):
            MKLClassifier.load(path)
