"""A new run from the exported features of another, with other settings for the fusion."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

from actionfuse.configs import InputError, override
from actionfuse.fusion.fuse import check_fusion, fuse
from actionfuse.plumbing.errors import unknown
from actionfuse.plumbing.files import naming_damage, read_json, share_file, value_digest
from actionfuse.results.report import write_report
from actionfuse.run_folder.identity import check_same, essentials, storable
from actionfuse.run_folder.run import Run


def refit(source: Run, arguments: Sequence[str]) -> Run:
    """`arguments` may set `mkl.*`, `blocks` and `output_dir`. No network is loaded, and `source` is not changed."""
    source.check_clips("refit", "Train again with the other settings: its features are cached.")
    source.check_whole()
    for argument in arguments:
        if not argument.lstrip("+").startswith(("mkl.", "mkl=", "blocks=", "output_dir=")):
            raise InputError(f"A refit can change mkl.*, blocks and output_dir, but not {argument}")
    config = override(replace(source.config, blocks=source.record.blocks, output_dir=None), arguments)
    if not config.blocks:
        raise InputError("blocks is empty: there is nothing to classify by.")
    for block in set(config.blocks) - set(source.record.blocks):
        raise unknown("block", block, source.record.blocks)
    check_fusion(config.mkl, source.record.blocks)
    for file in filter(Path.exists, [*source.features.glob("[!.]*"), source.sketches_file, source.previews_file]):
        with naming_damage(file):  # here, since a link to it would be blamed later
            ZipFile(file).close()
    read_json(source.pictures_file)
    name = value_digest(essentials(config, source.record.inputs))[:8]
    origin = source.folder.resolve()
    beside = origin.parent if os.access(origin.parent, os.W_OK) else Path("runs")
    run = Run(config.output_dir or beside / f"{origin.name}-refit-{name}")
    run.check_vacant()
    with run.claimed():
        if run.record_file.exists():
            check_same(run, config, source.record.inputs, source.record.contents)
        else:
            kept = [entry for entry in source.record.extractors if set(entry["blocks"]) & set(config.blocks)]
            run.start(replace(source.record, config=storable(config), blocks=config.blocks, extractors=kept))
        if not run.finished:
            shared = [
                *source.models.glob("[!.]*"),
                *source.features.glob("[!.]*"),
                source.history_file,
                source.pictures_file,
                source.previews_file,
                source.sketches_file,
            ]
            for file in filter(lambda file: file.exists(), shared):
                share_file(file, run.folder / file.relative_to(source.folder))
            fuse(run, config.mkl, blocks=config.blocks, notes=run.record.notes, seed=config.seed)
            write_report(run)
    return run
