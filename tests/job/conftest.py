import pytest
from jobs import TINY
from videos import write_actions

from actionfuse.configs import compose
from actionfuse.lightning_module import train


@pytest.fixture(scope="session")
def actions(tmp_path_factory):
    """22 videos of two classes: 3 and 4 ranks do not divide them."""
    return write_actions(tmp_path_factory.mktemp("data") / "actions", 11)


@pytest.fixture(scope="session")
def settings(actions):
    return lambda folder, *more: [*TINY, f"data.root={actions}", f"output_dir={folder}", *map(str, more)]


@pytest.fixture
def fit(settings, tmp_path):
    return lambda *more, name="run": train(compose(settings(tmp_path / name, *more)))


@pytest.fixture(scope="session")
def finished(settings, tmp_path_factory):
    """A run with all three of the paper's blocks. Tests leave it unchanged."""
    return train(
        compose(settings(tmp_path_factory.mktemp("finished") / "run", "blocks=[rgb,flow,idt]", "train.epochs=10"))
    )
