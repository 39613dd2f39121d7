import hydra
import pytest
from jobs import python

from actionfuse.configs import InputError, compose, to_config
from actionfuse.configs.composition import FOLDER, expand_sweep
from actionfuse.run_folder.identity import storable

AWKWARD_PATHS = [
    "epoch=3-step=40.ckpt",
    "/d/vidéos",
    "Hamlet_(1996)",
    "a,b",
    "x [1] #2",
    "${HOME}",
    "C:\\v\\",
    "it's",
    "007",
]


@pytest.mark.parametrize("path", AWKWARD_PATHS)
def test_any_path_is_taken_as_typed_and_survives_storing(path):
    config = compose(
        [f"data.root={path}", f"output_dir={path}", f"backbone.rgb_weights={path}", f"features.pose={path}"]
    )
    for settings in (config, to_config(storable(config))):
        assert settings.data.root == settings.output_dir == path
        assert settings.backbone["rgb_weights"] == settings.features["pose"] == path


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("train.epoch=3", "Did you mean train.epochs"),
        ("trainer.max_epoch=3", "Did you mean trainer.max_epochs"),
        ("dat.root=x", "Did you mean data.root"),
        ("backbone=t_resnt", "Did you mean t_resnet"),
        ("backbone.depth=18", "backbone.rgb_depth"),
        ("train.lr=fast", "train.lr"),
        ("mkl.C=0", "mkl.C"),
        ("data.val_fraction=20", "data.val_fraction"),
        ("data.splits=lists", "add data=hmdb51"),
        ("data.split=2", "add data=hmdb51"),
        ("data.root=", "empty"),
        ("train.streams=[rbg]", "Unknown stream 'rbg'"),
        ("train.dropout.rgb=50", "below 1"),
        ("trainer.strategy=ddp_spawn", "not supported"),
        ("trainer.strategy=deepspeed_stage_2", "not supported"),
        ("trainer.max_steps=0", "no training step"),
        ("seed=1,2", "-m"),
        ("resnet", "key=value"),
    ],
)
def test_a_mistake_is_named(argument, message):
    with pytest.raises(InputError, match=message):
        compose([argument])


def test_trainer_takes_any_of_lightnings_arguments_without_a_plus():
    assert compose(["trainer.gradient_clip_val=2.5"]).trainer["gradient_clip_val"] == 2.5


def test_a_path_alone_chooses_the_kind_of_data():
    assert [compose(a).data.name for a in ([], ["data.root=clips"], ["data.root=x.CSV"])] == ["demo", "folder", "csv"]


def test_a_sweep_multiplies_values_and_leaves_paths_and_lists_whole():
    sweep = expand_sweep(["seed=1,2", "backbone=resnet,t_resnet", "data.root=a,b", "blocks=[rgb,flow]"])
    configs = [compose(arguments) for arguments in sweep]
    assert [(c.seed, c.backbone["name"]) for c in configs] == [(s, b) for s in (1, 2) for b in ("resnet", "t_resnet")]
    assert all(c.data.root == "a,b" and c.blocks == ["rgb", "flow"] for c in configs)


def test_the_paper_recipe_has_the_published_stages():
    config = compose(["recipe=paper", "backbone=st_resnet", "data=hmdb51"])
    stages = {name: (s.lr, s.lr_drops, s.batch_size, s.device_batch, s.chunks) for name, s in config.schedule().items()}
    assert stages == {
        "rgb_2d": (0.01, [20, 30], 256, 32, 1),
        "flow_2d": (0.01, [100, 200, 300], 128, 32, 1),
        "joint": (0.001, [30, 60], 128, 4, 5),
        "pooled": (0.0001, [1], 128, 4, 11),
    }
    assert {stage.optimizer for stage in config.schedule().values()} == {"sgd"}
    assert (config.mkl.C, config.mkl.weighting, config.mkl.kernels) == (1, "margin", {"idt": "rbf"})
    assert config.data.val_fraction == 0


def test_train_settings_reach_every_stage_unless_a_stage_is_named():
    config = compose(["recipe=paper", "stages.rgb.epochs=5", "train.epochs=2"])
    assert {name: stage.epochs for name, stage in config.schedule().items()} == {"flow_2d": 2, "rgb": 5, "flow": 2}


def test_one_streams_dropout_leaves_the_others_alone():
    stages = compose(["recipe=paper", "train.dropout.rgb=0.3", "stages.flow.dropout.flow=0.5"]).schedule()
    assert [stages[name].dropout for name in ("flow_2d", "flow")] == [{"rgb": 0.3, "flow": rate} for rate in (0.8, 0.5)]


def test_hydras_own_composition_gives_the_same_config():
    with hydra.initialize_config_dir(str(FOLDER), version_base="1.3"):
        assert to_config(hydra.compose("config", ["backbone=resnet", "seed=3"])) == compose(
            ["backbone=resnet", "seed=3"]
        )


def test_a_typo_is_refused_without_loading_torch():
    code = "import sys; from actionfuse.cli.main import main; print(main(), 'torch' in sys.modules)"
    result = python("-c", code, "train", "trainer.x=1")
    assert result.stdout.split() == ["1", "False"]
    assert result.stderr.startswith("error: Unknown setting 'trainer.x'")


@pytest.mark.parametrize("path", ["a\\${HOME}", "C:\\\\${oc.env:HOME}\\x", "\\\\\\${", "${a}\\"])
def test_a_backslash_before_an_interpolation_is_text_too(path):
    assert compose([f"output_dir={path}"]).output_dir == path
