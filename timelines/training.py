"""From cached features to a run's model, its scores and its report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from actionfuse.datamodules.catalog import some
from actionfuse.plumbing.files import write_json
from actionfuse.plumbing.progress import progress_bar
from actionfuse.run_folder.run import Run
from actionfuse.timelines.fitting import Fitter
from actionfuse.timelines.model import TimelineModel
from actionfuse.timelines.scores import Comparison, as_metrics
from actionfuse.timelines.segments import totals
from actionfuse.timelines.stretches import Stretch, folds


def fit_and_score(run: Run, fitter: Fitter, stretches: Sequence[Stretch]) -> None:
    """Write the model, the scored timelines and metrics.json. No model scores a recording whose marks it has seen."""
    record, config = run.record, fitter.config
    is_frozen = not any(each.saw_training(block) for each in fitter.extractors for block in each.blocks)
    turns = folds(stretches) if record.own_split and is_frozen and config.data.test_fraction else []
    nested = len(turns) > 1
    sides = [[each for each in stretches if each.video.group in groups] for groups in turns]
    sides = sides if nested else [[each for each in stretches if each.video.split == "test"]]
    on_all = nested or bool(config.mkl.fit_all and sides[0])
    scored: list[Comparison] = []
    with progress_bar("Fitting", len(sides) + on_all) as bar:
        for side in sides:
            names = {each.video.id for each in side}
            model = fitter.fit([each for each in stretches if each.video.id not in names])
            scored += [s.against(model.label(fitter.features.chunks(s), s.video.start, s.end)) for s in side]
            bar.update()
        if on_all:
            model = fitter.fit(stretches)
            bar.update()
    scored.sort(key=lambda each: (each.id.rpartition("#")[0] or each.id, each.start))
    model.save(run.models)
    write_json(run.timelines_file, list(map(asdict, scored)))
    metrics = as_metrics(scored, record.classes, config.data.gaps) | {
        "blocks": record.blocks,
        "blocks_used": model.blocks,
        "seconds": {block: fitter.features.seconds[block] for block in record.blocks},
        "tracks": _tracks(model),
        "annotated": totals([segment for each in stretches for segment in each.truth], record.classes),
        "nested": nested,
        "fitted_on_all": on_all,
        "notes": [*record.notes, *_unlearnt(sides, stretches), *_how_scored(nested, on_all, len(sides))],
    }
    write_json(run.metrics_file, metrics)


def _tracks(model: TimelineModel) -> list[dict[str, Any]]:
    views = model.context.views
    return [
        {
            "classes": [state for state in track.states if state is not None],
            "weights": {
                views[name].title: float(np.mean(weights))
                for name, weights in (track.classifier.weights_ if track.classifier else {}).items()
            },
        }
        for track in model.tracks
    ]


def _unlearnt(sides: Sequence[Sequence[Stretch]], stretches: Sequence[Stretch]) -> list[str]:
    def counts(side: Sequence[Stretch]) -> Counter[str]:
        return Counter(str(segment.label) for each in side for segment in each.truth)

    total = counts(stretches)
    names = sorted(name for side in sides for name, count in counts(side).items() if count == total[name])
    note = f"All marks of these classes were held out at once, so the scored model could not find them: {some(names)}."
    return [note] * bool(names)


def _how_scored(nested: bool, on_all: bool, turns: int) -> list[str]:
    if nested:
        return [
            f"All recordings were scored, in {turns} turns, each by a model that had not seen their group. "
            "The saved model was then fitted on all."
        ]
    return ["The saved model was then fitted on the test recordings too; the scores precede that."] * on_all
