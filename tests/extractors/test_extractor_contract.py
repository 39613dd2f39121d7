"""What the run, the cache and prediction rely on, for every kind of extractor."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from hub_models import save_model
from videos import write_swipes

from actionfuse.configs import InputError, ViewsConfig, compose
from actionfuse.datamodules.cache import Cache
from actionfuse.datamodules.catalog import list_folder
from actionfuse.datamodules.store import StoreSettings
from actionfuse.extractors import Extractor, Recording
from actionfuse.extractors.base import BUILT_IN, extractor_class
from actionfuse.extractors.choice import choose_extractors
from actionfuse.extractors.feature_cache import rows_of
from actionfuse.extractors.network import build_network
from actionfuse.extractors.streams import StreamExtractor
from actionfuse.extractors.timm_model import TimmExtractor
from actionfuse.plumbing.plugins import load_plugins
from actionfuse.plumbing.sharing import Rank

EXAMPLE = Path(__file__).parents[2] / "examples/brightness.py"
SETTINGS = StoreSettings("pyav", 30.0, 48, 48, 200)
VIEWS = asdict(ViewsConfig(size=32, chunks=2, clips=1))


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return Cache().inspect(list_folder(write_swipes(tmp_path_factory.mktemp("data"), ["down", "up"], 2)))


def made(kind, videos, folder):
    """As training makes one."""
    if kind == "streams":
        backbone, streams = {"name": "resnet", "rgb_depth": 18, "flow_depth": 18}, ["rgb", "flow"]
        extractor = StreamExtractor(backbone, streams, streams, ["flow"], 2, VIEWS, "float32")
        extractor.use(build_network(backbone, streams, 2, pretrained=False), "cpu")
        return extractor
    if kind == "timm":
        extractor = TimmExtractor("test_resnet", "test_resnet", VIEWS, "float32")
        extractor.use(build_network({"name": "timm", "model": "test_resnet"}, ["rgb"], 1, pretrained=False), "cpu")
        return extractor
    if kind == "hf":
        save_model("videomae", folder / "model")
    (folder / "own.csv").write_text("path,size\n" + "".join(f"{v.id},{n**2}\n" for n, v in enumerate(videos)))
    load_plugins([EXAMPLE])
    own = {"hf": [f"blocks=[hf:{folder / 'model'}]"], "table": ["blocks=[]", f"features.own={folder / 'own.csv'}"]}
    arguments = ["recipe=frozen", "trainer.precision=32", "fisher_components=4", *own.get(kind, [f"blocks=[{kind}]"])]
    return choose_extractors(compose(arguments), videos)[0]


def restored(extractor, folder):
    again = extractor_class(extractor.kind)(**json.loads(json.dumps(extractor.settings())))
    if file := extractor.file(folder / "run/models"):
        extractor.save(file, folder / "shared")
        again.load(file, "cpu")
    if extractor.kind == "table":
        again.read(folder / "own.csv")
    return again


@pytest.mark.parametrize("kind", [*BUILT_IN, "brightness"])
def test_an_extractor_survives_storage_and_gives_the_same_rows_from_the_cache_and_from_memory(kind, videos, tmp_path):
    extractor = restored(made(kind, videos, tmp_path), tmp_path)
    cache = Cache(tmp_path / "cache")
    recordings = {video.id: cache.stored(video, SETTINGS) for video in videos}
    rows, seconds = rows_of(extractor, recordings, Rank())
    assert extractor.kind == kind and seconds > 0
    assert {name for name in rows if name.startswith("features.")} == {f"features.{b}" for b in extractor.blocks}
    assert {part for recording in recordings.values() for part in recording.entries} == set(extractor.parts)

    again = restored(extractor, tmp_path)
    assert again.fingerprint(SETTINGS) == extractor.fingerprint(SETTINGS)
    for name, row in again.extract(Recording(Path(videos[-1].path), SETTINGS)).items():
        assert row == pytest.approx(rows[name][-1], abs=1e-5) and not np.array_equal(row, rows[name][0])
    if extractor.cached:
        again.extract = None
        cached, same_seconds = rows_of(again, recordings, Rank())
        assert same_seconds == seconds and all(np.array_equal(cached[name], rows[name]) for name in rows)


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda recording: np.zeros((2, 2)), "one vector of numbers"),
        (lambda recording: [np.nan], "not finite"),
        (lambda recording: np.ones(1 + (recording.source.parent.name == "up")), "equally many"),
    ],
)
def test_a_faulty_extractor_is_named(describe, message, videos):
    class Faulty(Extractor):
        kind, cached = "faulty", False

    Faulty.describe = staticmethod(describe)
    with pytest.raises(InputError, match=message):
        rows_of(Faulty(), {video.id: Cache().stored(video, SETTINGS) for video in videos}, Rank())
