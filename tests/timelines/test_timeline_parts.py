from dataclasses import replace
from itertools import groupby, pairwise, product

import numpy as np
import pytest
from scipy.stats import lognorm
from sklearn.metrics import precision_score, recall_score

from actionfuse.datamodules.catalog import Video
from actionfuse.datamodules.decoding import Header
from actionfuse.timelines import pooling, sequences
from actionfuse.timelines.fitting import sample_steps
from actionfuse.timelines.model import Context, View
from actionfuse.timelines.scores import Comparison, score_timelines
from actionfuse.timelines.segments import Segment
from actionfuse.timelines.sequences import UNKNOWN, Habits
from actionfuse.timelines.stretches import Stretch, assign_splits, folds, independent
from actionfuse.timelines.tracks import find_tracks
from actionfuse.timelines.windows import labelled_windows


def spans(frames):
    end = 0
    return [(label, end, end := end + len(list(run))) for label, run in groupby(frames)]


def compared(truth, guess, fps=10):
    sides = [[Segment(a / fps, b / fps, label.strip() or None, 1) for label, a, b in spans(s)] for s in (truth, guess)]
    return Comparison("video", "group", 0, len(truth) / fps, fps, *sides)


def levenshtein(a, b):
    table = {(i, j): i + j for i in range(len(a) + 1) for j in range(len(b) + 1)}
    for i, j in product(range(len(a)), range(len(b))):
        table[i + 1, j + 1] = min(table[i, j + 1] + 1, table[i + 1, j] + 1, table[i, j] + (a[i] != b[j]))
    return table[len(a), len(b)]


@pytest.mark.parametrize(("seed", "ignore"), list(product(range(3), (False, True))))
def test_the_scores_equal_those_counted_on_sets_of_frames(seed, ignore):
    random = np.random.default_rng(seed)
    labels, lengths = random.choice(list("abc "), 60), random.integers(1, 20, 60)
    truth = np.repeat(labels, lengths)
    guess = np.roll(np.repeat(np.where(random.random(60) < 0.3, random.permutation(labels), labels), lengths), 3)
    scores = score_timelines([compared(truth, guess)], list("abc"), ignore_gaps=ignore)

    parted = [(c, a) for (c, a, _), (before, *_) in zip(spans(truth)[2:], spans(truth), strict=False) if c == before]
    parted = [(c, np.sum(truth[:a] != " ")) for c, a in parted if ignore and truth[a - 1] == " "]
    if ignore:
        truth, guess = truth[truth != " "], guess[truth != " "]

    def segments(side):
        for c, a, b in spans(side):
            edges = [a, *(at for name, at in parted if name == c and a < at < b), b]
            yield from ((c, set(range(*pair))) for pair in pairwise(edges) if c != " ")

    wanted, found = list(segments(truth)), list(segments(guess))
    assert scores["frame_accuracy"] == pytest.approx(np.mean(truth == guess))
    assert scores["background_as_action"] == (None if ignore else pytest.approx(np.mean(guess[truth == " "] != " ")))
    for name, score in (("precision", precision_score), ("recall", recall_score)):
        expected = score(truth, guess, labels=list("abc"), average=None)
        assert [row[name] for row in scores["per_class"].values()] == pytest.approx(expected)
    distance = levenshtein([c for c, _ in wanted], [c for c, _ in found])
    assert scores["edit"] == pytest.approx(1 - distance / max(len(wanted), len(found)))
    overlaps = np.array([[(c == d) * len(a & b) / len(a | b) for d, b in wanted] for c, a in found])
    for least in (10, 25, 50):
        hits = len({row.argmax() for row in overlaps if row.max() >= least / 100})
        precision, recall = hits / len(found), hits / len(wanted)
        assert scores["f1"][str(least)] == pytest.approx(2 * precision * recall / (precision + recall))
    assert scores["false_alarms_per_hour"] == pytest.approx(np.sum(overlaps.max(1) == 0) / (len(truth) / 36000))


def test_a_frame_with_overlapping_classes_is_right_only_if_all_are():
    each = compared("aaaaaaaaaa", "aaaaaaaaaa")
    scores = score_timelines([replace(each, truth=[*each.truth, Segment(0.2, 0.5, "b", 1)])], "ab", ignore_gaps=False)
    assert scores["frame_accuracy"] == pytest.approx(0.7) and scores["f1"]["50"] == pytest.approx(2 / 3)
    assert scores["per_class"]["b"]["precision"] is None and scores["per_class"]["b"]["recall"] == 0
    assert scores["chance"] == pytest.approx(0.7)


def test_marks_stay_apart_across_ignored_time():
    scores = score_timelines([compared("aaa  aaa bb", "aaaaaaaaabb")], "ab", ignore_gaps=True)
    assert scores["per_class"]["a"]["true"]["count"] == 2 and scores["f1"]["50"] == scores["edit"] == 1


def test_a_recording_with_nothing_marked_or_found_earns_no_edit_score():
    assert score_timelines([compared("aa  ", "    "), compared("    ", "    ")], "a", ignore_gaps=False)["edit"] == 0


@pytest.mark.parametrize("seed", range(8))
def test_decoding_finds_the_best_of_all_paths(seed, monkeypatch):
    monkeypatch.setattr(sequences, "LONGEST", 3)
    random = np.random.default_rng(seed)
    habits = Habits.learnt([np.repeat(random.integers(3, size=20), random.integers(1, 5, 20))], 3)
    evidence = random.normal(size=(7, 3)) + np.repeat(random.normal(size=(3, 3)), [1, 5, 1], 0)

    def score(path):
        total, own = evidence[range(7), path].sum(), spans(path)
        for state, start, end in own:
            law = habits.outlasts if start == 0 or end == 7 else habits.lasts
            total += law[state, min(end - start, 3) - 1] + habits.goes_on[state] * max(0, end - start - 3)
        return total + sum(habits.order[a[0], b[0]] for a, b in zip(own, own[1:], strict=False))  # noqa: RUF007

    assert score(habits.decode(evidence)) == pytest.approx(max(map(score, product(range(3), repeat=7))), abs=1e-4)


def test_durations_and_order_are_learnt_and_settle_what_the_evidence_leaves_open():
    lengths = np.random.default_rng(0).lognormal(np.log(20), 0.3, 900).round().astype(int)
    habits = Habits.learnt([np.repeat(np.arange(900) % 3, lengths)], 3)
    assert np.exp(habits.lasts[0]) == pytest.approx(lognorm(0.3, scale=20).pdf(np.arange(1, 151)), abs=0.01)
    evidence = np.repeat([[0, -2, -2], [-2, 0, 0.05], [-2, -2, 0], [0, -2, -2]], 20, 0)
    evidence[10] = -2, 2, -2
    assert [state for state, *_ in spans(habits.decode(evidence))] == [0, 1, 2, 0]
    assert len(set(habits.decode(np.repeat([[0.0, -1, -1]], 5000, 0)))) == 1


def test_context_in_batches_is_that_of_the_whole_and_stops_at_cuts():
    random = np.random.default_rng(0)
    rows, cuts = random.normal(size=(2600, 3)).astype(np.float32), np.isin(np.arange(2600), [900, 905, 2000])
    identity = pooling.Projection(np.zeros(3, np.float32), np.eye(3, dtype=np.float32))
    context = Context({"plain": View("b", False), "change": View("b", True)}, {"b": identity})
    chunks = [{"features.b": rows[at : at + 150], "cuts": cuts[at : at + 150]} for at in range(0, 2600, 150)]
    wanted = random.random(2600) < 0.3
    for mask, steps in ((None, np.arange(2600)), (wanted, np.flatnonzero(wanted))):
        batches = list(context.batches(chunks, mask))
        for name, view in context.views.items():
            whole = pooling.pooled(rows, cuts, steps, change=view.change)
            assert np.abs(np.concatenate([batch[name] for batch in batches]) - whole).max() < 1e-4

    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    inside, short = pooling.pooled(rows, cuts, np.array([500, 902]), change=False)
    expected = np.concatenate([unit[500 + a : 501 + b].mean(0) for a, b in pooling.WINDOWS])
    assert inside == pytest.approx(expected / np.linalg.norm(expected), abs=1e-3)
    mean = unit[900:905].mean(0)
    assert short[-3:] / np.linalg.norm(short[-3:]) == pytest.approx(mean / np.linalg.norm(mean), abs=1e-3)


def test_only_classes_that_really_overlap_get_tracks_of_their_own():
    present = np.zeros((4, 400), bool)
    for row, (start, end) in enumerate([(0, 102), (100, 200), (200, 400), (300, 320)]):
        present[row, start:end] = True
    assert find_tracks(present, "abcd") == [[None, "a", "b"], [None, "c"], [None, "d"]]


def test_hours_of_background_do_not_crowd_out_a_rare_behaviour():
    states = np.repeat([*[0, 1] * 20, UNKNOWN, 2], [*[9000, 10] * 20, 500, 1])
    (chosen,) = sample_steps([states], 3000)
    counts = np.bincount(states[chosen])
    assert counts.sum() == pytest.approx(3000, abs=30) and counts[1] > 80 and counts[2] == 1


def recording(name, group=None, seconds=300, labels="ab", digest=None):
    video = Video(name, name, "", group or name, digest=digest or name, header=Header(64, 48, 30, seconds))
    return Stretch(video, [Segment(at, at + 4, labels[at // 10 % len(labels)], 1) for at in range(0, seconds, 10)])


def test_groups_and_copies_stay_on_one_side_and_training_keeps_every_class():
    whole = [recording(f"{n}", group=f"g{n // 2}") for n in range(10)]
    whole += [recording("copy", digest="0"), recording("only", labels="c")]
    stretches = independent(whole)
    assert sorted(len(fold) for fold in folds(stretches)) == [1, 1, 1, 1, 2]
    for seed in range(10):
        sides = {each.video.id: each.video.split for each in assign_splits(stretches, 0.2, 0.2, seed)}
        assert set(sides.values()) == {"train", "val", "test"} and sides["only"] == "train"
        assert sides["copy"] == sides["0"] and all(sides[f"{n}"] == sides[f"{n + 1}"] for n in range(0, 10, 2))


def test_one_group_is_split_by_recording_and_one_recording_into_stretches_with_gaps():
    assert len(folds(independent([recording("x", "same"), recording("y", "same")]))) == 2
    parts = independent([recording("x")])
    assert [(part.video.start, part.end) for part in parts] == [(0, 54), (60, 114), (120, 174), (180, 234), (240, 300)]
    clips = labelled_windows(assign_splits(parts, 0.2, 0.25, 0), ["a", "b"], "background")
    assert len(clips) >= 4 * 54 and {clip.split for clip in clips} == {"train", "val"}
    for clip in clips:
        assert clip.label == ("ab"[int(clip.start) // 10 % 2] if clip.start % 10 < 4 else "null")
        assert clip.start % 60 < 54 or clip.start > 240
