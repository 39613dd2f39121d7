import json
from pathlib import Path

import numpy as np
import pytest
from made_up_runs import made_up_run
from scipy.stats import binomtest, permutation_test

from actionfuse.cli.main import main
from actionfuse.results.comparison import compare, describe_comparison, sign_flip_test

STORED = Path(__file__).parents[1] / "job/stored_run"


@pytest.fixture(scope="module")
def weak(tmp_path_factory):
    return made_up_run(tmp_path_factory.mktemp("weak"), signals=[("looks", 0)])


@pytest.mark.parametrize(("won", "lost"), [(9, 2), (3, 3), (0, 6), (520, 450)])
def test_single_videos_give_mcnemars_test(won, lost):
    assert sign_flip_test([1] * won + [0] * 5 + [-1] * lost) == pytest.approx(binomtest(won, won + lost).pvalue)


def test_groups_give_the_permutation_test():
    gains = [7, -2, 0, 3, 5, -1, 4, 4]
    exact = permutation_test([gains], np.sum, permutation_type="samples", n_resamples=np.inf)
    assert sign_flip_test(gains) == pytest.approx(exact.pvalue)


def test_a_gain_counts_only_as_often_as_there_are_groups(weak, tmp_path):
    apart = made_up_run(tmp_path / "apart", signals=[("looks", 2)])
    together = made_up_run(tmp_path / "together", signals=[("looks", 2)], group_size=15)
    rows = compare([weak, apart, together, weak])
    gain = pytest.approx(1 - weak.metrics["final"])
    assert [(row["paired"]["groups"], row["paired"]["difference"]) for row in rows[1:]] == [
        (36, gain),
        (3, gain),
        (36, 0),
    ]
    assert rows[1]["paired"]["p"] < 0.001 and rows[2]["paired"]["p"] == 0.25 and rows[3]["paired"]["p"] == 1
    printed = describe_comparison(rows)
    assert "apart is better than" in printed and "36 shared videos in 3 groups are too few" in printed


def test_runs_with_other_or_no_test_videos_are_listed_without_a_test(weak, tmp_path, capsys):
    runs = [str(weak.folder), str(STORED / "format_1"), str(made_up_run(tmp_path, test=0).folder)]
    assert main(["compare", *runs]) == 0
    assert capsys.readouterr().out.count("shares no test videos") == 2
    assert main(["compare", "--json", *runs]) == 0
    assert [json.loads(line)["n_test"] for line in capsys.readouterr().out.splitlines()] == [36, 2, 0]
    assert main(["compare", runs[0], str(tmp_path / "nowhere")]) == 1
    assert "not a run folder" in capsys.readouterr().err
