"""report.html: one self-contained page about a run."""

from pathlib import Path

import jinja2

from actionfuse.plumbing.files import read_json, write_bytes
from actionfuse.results import charts, text
from actionfuse.results.advice import next_steps
from actionfuse.results.commands import predict_command
from actionfuse.results.confusion import matrix_classes, read_cells, videos_shown
from actionfuse.results.pictures import MOST_PREVIEWS, read_previews
from actionfuse.run_folder.run import Run


def write_report(run: Run) -> None:
    metrics, classes, cells = run.metrics, run.record.classes, read_cells(run)
    doubts = metrics.get("labels_to_check", {}).get("first", [])
    counts = videos_shown(cells, MOST_PREVIEWS - len(doubts))
    shown = [(cell, cell.videos[:count]) for cell, count in zip(cells, counts, strict=True) if count]
    ids = [doubt["video"] for doubt in doubts] + [name for _, videos in shown for name, _ in videos]
    rows: dict[int, dict[int, int]] = {index: {} for index in range(len(classes))}
    for cell in cells:
        rows[cell.truth][cell.guess] = len(cell.videos)
    points = metrics.get("learning_curve", {}).get("points", [])
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = templates.get_template("report.html").render(
        name=run.folder.resolve().name,
        config=run.config,
        record=run.record,
        classes=classes,
        metrics=metrics,
        text=text,
        rows=rows,
        by_recall=sorted(rows, key=lambda index: text.recalls(metrics).get(classes[index], 2)),
        matrix=matrix_classes(cells, len(classes)),
        shown=shown,
        linked={cell[:2] for cell, _ in shown},
        doubts=doubts,
        previews=dict(zip(ids, read_previews(run, ids), strict=True)),
        steps=next_steps(run),
        predict=predict_command(run),
        box=(charts.WIDTH, charts.HEIGHT),
        curve=charts.learning_chart(points) if len(points) > 1 else None,
        training=charts.training_charts(read_json(run.history_file) if run.history_file.exists() else {}),
        trajectories=read_json(run.pictures_file)["trajectories"],
    )
    write_bytes(run.report_file, page.encode(errors="replace"))
