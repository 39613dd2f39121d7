import csv
import json
import os

import pytest
import timm
import torch

from actionfuse.configs import InputError
from actionfuse.lightning_module.trainer import KeptActivations
from actionfuse.plumbing import sharing
from actionfuse.plumbing.sharing import Rank

STEP = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": "1", "SLURM_PROCID": "2", "SLURM_LOCALID": "2"}


def logged(folder):
    return [
        row for file in sorted(folder.rglob("metrics.csv")) for row in csv.DictReader(file.read_text().splitlines())
    ]


def test_a_logger_gets_the_rate_and_the_final_scores_and_a_callback_runs(fit, tmp_path):
    callback = "{_target_:lightning.pytorch.callbacks.LearningRateMonitor,logging_interval:epoch}"
    run = fit("trainer.logger=csv", f"trainer.callbacks=[{callback}]")
    rates = [float(row["lr"]) for row in logged(run.folder / "logs/main") if row["lr"]]
    assert len(rates) == 4 and rates == sorted(rates, reverse=True)
    assert any(name.startswith("lr-SGD") for name in logged(run.folder / "logs/main")[0])
    assert float(logged(run.folder / "logs/results")[0]["final"]) == run.metrics["final"]

    target = ["trainer.logger._target_=lightning.pytorch.loggers.CSVLogger", f"trainer.logger.save_dir={tmp_path}/own"]
    frozen = fit(*target, "train.epochs=0", name="frozen")
    assert [float(row["final"]) for row in logged(tmp_path / "own")] == [frozen.metrics["final"]]


@pytest.mark.parametrize(
    ("setting", "message"),
    [("logger=cvs", "Did you mean csv"), ("logger._target_=no.Such", "no.Such"), ("callbacks=[x]", "is no Callback")],
)
def test_a_logger_or_callback_that_cannot_be_built_is_refused(fit, setting, message):
    with pytest.raises(InputError, match=message):
        fit(f"trainer.{setting}")


def test_a_callback_that_changes_training_makes_another_run_and_an_onlooker_does_not(fit, capsys):
    def callbacks(*specs):
        return f"trainer.callbacks=[{','.join(f'{{_target_:lightning.pytorch.callbacks.{spec}}}' for spec in specs)}]"

    stopping = "EarlyStopping,monitor:rgb_train_loss,patience:0,min_delta:10"
    run = fit(callbacks(stopping, "TQDMProgressBar"))
    assert len(json.loads(run.history_file.read_text())["main"]) == 2 and "Epoch 1" in capsys.readouterr().out
    assert fit(callbacks(stopping)).metrics == run.metrics
    for other in ([], [callbacks(f"{stopping}0")]):
        with pytest.raises(InputError, match=r"trainer\.callbacks\.EarlyStopping was"):
            fit(*other)


def test_synchronised_batch_norm_is_refused_on_cpu_ranks_before_any_work(fit, tmp_path):
    with pytest.raises(InputError, match="needs GPUs"):
        fit("trainer.devices=2", "trainer.sync_batchnorm=true")
    assert not any(tmp_path.iterdir())


def test_synchronised_batch_norm_keeps_timms_activations():
    model, images = timm.create_model("test_efficientnet").eval(), torch.randn(2, 3, 32, 32)
    expected, syncing = model(images), KeptActivations()
    synced = syncing.apply(model)
    assert any(isinstance(module, torch.nn.SyncBatchNorm) for module in synced.modules())
    assert torch.equal(synced(images), expected) and torch.equal(syncing.revert(synced)(images), expected)


@pytest.mark.parametrize(
    ("more", "rank", "cores"),
    [
        ({"SLURM_JOB_NAME": "interactive", "SLURM_CPUS_ON_NODE": "8"}, Rank(2, 4, 2, 4), 2),
        ({"SLURM_JOB_NAME": "job", "SLURM_CPUS_ON_NODE": "32"}, Rank(2, 4, 2, 4), 8),
        ({"SLURM_JOB_NAME": "bash", "SLURM_TASK_PID": "1"}, Rank(), 8),
        ({"SLURM_JOB_NAME": "zsh", "SLURM_TASK_PID": "1"}, Rank(), 8),
        ({"SLURM_JOB_NAME": "bash", "SLURM_TASK_PID": "own"}, Rank(2, 4, 2, 4), 2),
    ],
)
def test_a_task_of_srun_knows_its_place_and_its_cores(monkeypatch, more, rank, cores):
    monkeypatch.setattr(sharing, "cpu_count", lambda: 8)
    for name, value in (STEP | more).items():
        monkeypatch.setenv(name, str(os.getpid()) if value == "own" else value)
    assert Rank.from_environment() == rank and rank.cores == cores
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "3,1")
    if rank.count > 1:
        with pytest.raises(InputError, match="--ntasks-per-node"):
            Rank.from_environment()
