import errno
import os
import signal
import socket
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from jobs import PLUGIN, TRAIN_PY, python
from videos import write_actions

from actionfuse.plumbing.files import read_json
from actionfuse.recognizer import Run, read_features

PROBED = f"plugins=[{PLUGIN},{PLUGIN.with_name('probes.py')}]"


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE_DIR", str(tmp_path))
    return lambda: Counter((tmp_path / "notes").read_text().splitlines())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def weights_by_rank(notes):
    return [count for line, count in notes.items() if line.startswith("weights")]


@pytest.mark.parametrize("ranks", [2, 3])
def test_the_whole_job_on_several_ranks_leaves_equal_weights(settings, notes, tmp_path, ranks):
    # Two validation videos, so one of three ranks has none; and a batch that neither number of ranks divides.
    more = [PROBED, f"trainer.devices={ranks}", "data.val_fraction=0.1", "train.batch_size=7", "train.epochs=15"]
    result = python(TRAIN_PY, *settings(tmp_path / "run", *more), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr and result.stdout.count("Final accuracy") == 1
    assert weights_by_rank(notes()) == [ranks]
    assert notes()["export"] == 22
    accuracies = [epoch["rgb_val_accuracy"] for epoch in read_json(Run(tmp_path / "run").history_file)["main"]]
    assert set(accuracies) <= {0, 0.5, 1} and accuracies[-1] == 1
    assert (Run.open(tmp_path / "run").metrics["n_val"], Run.open(tmp_path / "run").metrics["final"]) == (2, 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes", "run"]


def test_1_2_and_3_ranks_give_the_same_features_and_metrics(fit, finished, tmp_path):
    root = write_actions(tmp_path / "seven", 4)
    (root / "rise/0.mp4").unlink()
    same = [f"data.root={root}", f"init_from={finished.folder}", "train.epochs=0", "blocks=[rgb,flow,idt]"]
    one, *others = (fit(*same, f"trainer.devices={ranks}", name=str(ranks)) for ranks in (1, 2, 3))
    expected = read_features(one.folder)
    assert len(expected.ids) == 7
    for run in others:
        assert run.metrics["accuracy"] == one.metrics["accuracy"] and run.metrics["n_test"] == 2
        for name, values in read_features(run.folder).blocks.items():
            assert values == pytest.approx(expected.blocks[name], abs=1e-5)


def test_fewer_videos_than_ranks(fit, tmp_path):
    root = write_actions(tmp_path / "two", 1)
    run = fit(f"data.root={root}", "data.test_fraction=0", "trainer.devices=3", "train.epochs=1")
    assert list(read_features(run.folder).ids) == ["rise/0.mp4", "sink/0.mp4"]


ON_ONE_GPU = [
    PROBED.replace("]", f",{PLUGIN.with_name('without_nccl.py')}]"),
    *("trainer.accelerator=cuda", "trainer.precision=bf16-mixed", "trainer.sync_batchnorm=true"),
]


@pytest.mark.parametrize(
    ("launcher", "more"),
    [("torchrun", [PROBED]), ("srun", [PROBED]), pytest.param("torchrun", ON_ONE_GPU, marks=pytest.mark.gpu)],
)
def test_two_nodes_finish_one_run(settings, notes, tmp_path, launcher, more):
    port, job = free_port(), [TRAIN_PY, *settings(tmp_path / "run", *more, f"data.cache={tmp_path / 'cache'}")]

    def node(index):
        if launcher == "torchrun":
            place = ["--nnodes=2", f"--node-rank={index}", "--master-addr=127.0.0.1", f"--master-port={port}"]
            return python("-m", "torch.distributed.run", *place, *job)
        sizes = dict.fromkeys(("SLURM_NTASKS", "SLURM_NNODES", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES"), 2)
        place = {"SLURM_PROCID": index, "SLURM_NODEID": index, "SLURM_LOCALID": 0}
        variables = sizes | place | {"SLURM_JOB_NAME": "interactive", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        return python(*job, env=os.environ | {name: str(value) for name, value in variables.items()})

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(node, (0, 1)))
    assert [result.returncode for result in results] == [0, 0], [result.stderr for result in results]
    assert ["Final accuracy" in result.stdout for result in results] == [True, False]
    in_workers = 3 if more == ON_ONE_GPU else 2  # a video's header, its parts, and for a GPU its views
    assert (weights_by_rank(notes()), notes()["cache"], notes()["export"]) == ([2], in_workers * 22, 22)


def test_a_slow_fusion_in_a_users_own_trainer_times_nobody_out(actions, tmp_path):
    script = PLUGIN.with_name("own_trainer.py")
    result = python(
        "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={free_port()}", script, actions, tmp_path
    )
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == ["rank 0 fused: True", "rank 1 fused: False"]
    assert Run(tmp_path).metrics["n_test"] == 6


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")
def test_a_run_killed_at_every_stage_ends_as_if_it_never_was(fit, settings, notes, tmp_path):
    # Loader workers prefetch, which must not start a resumed epoch with the first epoch's clips.
    job = [TRAIN_PY, *settings(tmp_path / "killed", PROBED, f"data.cache={tmp_path / 'cache'}", "data.workers=1")]
    for stage in ("cache", "training", "export", "fusion"):
        result = python(*job, env=os.environ | {"PROBE_KILL": stage, "LOKY_MAX_CPU_COUNT": "1"})
        assert result.returncode == -signal.SIGKILL, result.stderr
        assert not Run(tmp_path / "killed").finished
    assert python(*job).returncode == 0
    assert (notes()["cache"], notes()["export"]) == (2 * 22, 22)
    assert [notes()[f"training {epoch}"] for epoch in range(4)] == [1] * 4
    assert not list(tmp_path.rglob(".partial*"))
    killed, calm = Run.open(tmp_path / "killed"), fit()
    assert read_features(killed.folder).blocks["flow"] == pytest.approx(
        read_features(calm.folder).blocks["flow"], abs=1e-4
    )
    assert killed.history_file.read_text().count("rgb_val_loss") == 4


def test_a_full_disk_is_one_message_and_the_same_command_goes_on(settings, command, tmp_path, monkeypatch):
    write = Path.write_bytes

    def write_until_full(path, content):
        if path.suffix == ".ckpt":
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        assert f"error: The disk is full at {tmp_path}" in command("train", *settings(tmp_path), status=1)
    assert not list((tmp_path / "checkpoints").iterdir())
    assert "Final accuracy" in command("train", *settings(tmp_path))


@pytest.mark.skipif(sys.platform == "win32", reason="no signals")
def test_sigterm_ends_the_export_at_once_and_not_as_a_success(settings, notes, tmp_path):
    # One thread, or the eighth video may still be under way when the ninth sends the signal.
    stop = {"PROBE_KILL": "export", "PROBE_SIGNAL": "SIGTERM", "LOKY_MAX_CPU_COUNT": "1"}
    job = settings(tmp_path / "run", PROBED, f"data.cache={tmp_path / 'cache'}")  # where no row is waiting
    assert python(TRAIN_PY, *job, env=os.environ | stop).returncode == -signal.SIGTERM
    assert notes()["export"] == 8


def test_a_sweep_on_two_ranks_gives_complete_runs_and_trains_each_once(settings, notes, tmp_path):
    sweep = settings(tmp_path / "sweep", PROBED, "trainer.devices=2", "train.epochs=1", "seed=1,2")
    result = python(TRAIN_PY, "-m", *sweep, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert [Run.open(folder).config.seed for folder in sorted((tmp_path / "sweep").iterdir())] == [1, 2]
    assert weights_by_rank(notes()) == [2, 2]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes", "sweep"]


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")
def test_a_run_with_a_step_limit_killed_on_two_ranks_goes_on_with_one(fit, settings, notes, tmp_path):
    job = [TRAIN_PY, *settings(tmp_path / "run", PROBED, "trainer.max_steps=1000")]
    killed = python(*job, "trainer.devices=2", env=os.environ | {"PROBE_KILL": "training"})
    assert killed.returncode == 1 and "was killed" in killed.stderr.splitlines()[-1]
    assert python(*job).returncode == 0
    assert [notes()[f"training {epoch}"] for epoch in range(5)] == [2, 2, 1, 1, 0]
    assert [len(epoch) for epoch in read_json(Run(tmp_path / "run").history_file)["main"]] == [8] * 4


def test_loader_workers_started_by_spawn_give_the_same_run(fit, settings, tmp_path):
    spawning = (
        "import sys; from actionfuse.datamodules import module; module.WORKER_START = 'spawn';"
        "from actionfuse.cli.main import main; sys.exit(main())"
    )
    result = python("-c", spawning, "train", *settings(tmp_path / "spawned", "data.workers=1"), cwd=tmp_path)
    assert result.returncode == 0 and "Warning" not in result.stderr, result.stderr
    expected = read_features(fit().folder).blocks["flow"]
    assert read_features(tmp_path / "spawned").blocks["flow"] == pytest.approx(expected, abs=1e-4)
