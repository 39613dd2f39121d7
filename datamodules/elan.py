"""ELAN's .eaf documents."""

import mimetypes
import os
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from actionfuse.datamodules.annotation_file import AnnotationFile, url_path
from actionfuse.datamodules.catalog import some
from actionfuse.datamodules.decoding import Header
from actionfuse.datamodules.entries import Entry, Time
from actionfuse.datamodules.marks import Mark, lanes
from actionfuse.plumbing.errors import InputError, unknown

SOUNDS = (".wav", ".mp3", ".flac", ".m4a", ".aif", ".aiff")
OUR_TIER = "actionfuse"


def is_document(file: Path, text: str) -> bool:
    return file.suffix.lower() == ".eaf"


def read(file: AnnotationFile) -> Iterator[Entry]:
    try:
        document = ElementTree.parse(file.path).getroot()
    except ElementTree.ParseError as error:
        raise InputError(f"{file.path} is not valid XML: {error}") from error
    media = sorted(document.iter("MEDIA_DESCRIPTOR"), key=lambda linked: is_sound(linked.get("MEDIA_URL", "")))
    first = media[0].attrib if media else {}
    video = recording(file, f"{file.path}, header", [first.get(key, "") for key in ("MEDIA_URL", "RELATIVE_MEDIA_URL")])
    yield video
    origin = int(first.get("TIME_ORIGIN", 0))
    slots = {slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in document.iter("TIME_SLOT")}
    by_id = {node.get("ANNOTATION_ID"): node for node in document.iterfind("TIER/ANNOTATION/*")}
    # A tier that only refers to another comments on it, unless that one has just the times.
    has_labels = {
        node.get("ANNOTATION_ID")
        for tier in document.iter("TIER")
        if any(map(_value, tier.iterfind("ANNOTATION/*")))
        for node in tier.iterfind("ANNOTATION/*")
    }
    described = {node.get("ANNOTATION_REF") for node in by_id.values() if _value(node)} - has_labels
    chosen = bool(file.data.columns.label)
    tiers: dict[str, list[Entry]] = {}
    unaligned = []
    for tier in document.iter("TIER"):
        name = tier.attrib["TIER_ID"]
        tiers[name] = []
        for node in tier.iterfind("ANNOTATION/*"):
            if not chosen and (node.get("ANNOTATION_REF") in has_labels or node.get("ANNOTATION_ID") in described):
                continue
            timed, unvisited = node, len(by_id)
            while "ANNOTATION_REF" in timed.attrib and (unvisited := unvisited - 1):
                timed = by_id[timed.get("ANNOTATION_REF")]
            start, end = (slots[timed.attrib[key]] for key in ("TIME_SLOT_REF1", "TIME_SLOT_REF2"))
            place = f"{file.path}, tier {name!r}, annotation {node.get('ANNOTATION_ID')}"
            if start is None or end is None:
                unaligned.append(node.attrib["ANNOTATION_ID"])
            else:
                since, until = (Time((int(time) + origin) / 1000) for time in (start, end))
                tiers[name].append(replace(video, place=place, label=_value(node), start=since, end=until))
    if unaligned:
        file.note(f"these annotations have no time and are left out: {some(unaligned)}.")
    yield from from_tiers(file, tiers)


def is_sound(url: str) -> bool:
    return url.lower().endswith(SOUNDS)


def recording(file: AnnotationFile, place: str, urls: list[str]) -> Entry:
    """With no linked video, it is named like the sound or like the file itself."""
    paths = [url_path(url) for url in urls if url]
    if not paths or is_sound(paths[0]):
        paths = [*(PurePosixPath(path).stem for path in paths), file.path.stem]
    return Entry(place, paths[0], aliases=tuple(paths[1:]))


def from_tiers(file: AnnotationFile, tiers: dict[str, list[Entry]]) -> Iterator[Entry]:
    """A tier whose annotations are all empty is itself the label."""
    if chosen := file.data.columns.label:
        wanted = {name: entries for name, entries in tiers.items() if name.lower() == chosen.lower()}
        if not wanted:
            raise InputError(f"{file.path}: {unknown('tier', chosen, tiers)}")
        tiers = wanted
    if len(names := [name for name in tiers if tiers[name] and not name.startswith(OUR_TIER)]) > 1:
        file.notes.append(f"Labels come from the tiers {some(names, 10)}. For one alone, add data.columns.label=TIER.")
    for name, entries in tiers.items():
        labelled = [entry for entry in entries if entry.label]
        if 0 < len(labelled) < len(entries):
            file.note(f"the tier {name!r} has empty annotations, which are left out: {len(entries) - len(labelled)}.")
        yield from labelled or (replace(entry, label=name) for entry in entries)


def write(video: Path, header: Header, marks: list[Mark], folder: Path) -> str:
    document = Element(
        "ANNOTATION_DOCUMENT",
        {
            "AUTHOR": "actionfuse",
            "DATE": datetime.now().astimezone().isoformat(timespec="seconds"),
            "FORMAT": "3.0",
            "VERSION": "3.0",
            "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
            "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
        },
    )
    marks = [mark for mark in marks if mark.label]
    head = SubElement(document, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    # Unescaped, as ELAN writes them.
    media = SubElement(head, "MEDIA_DESCRIPTOR", MEDIA_URL=f"file:///{video.as_posix().lstrip('/')}")
    media.set("MIME_TYPE", mimetypes.guess_type(f"video{video.suffix}")[0] or "video/*")
    if video.drive == folder.drive:
        relative = Path(os.path.relpath(video, folder)).as_posix()
        media.set("RELATIVE_MEDIA_URL", relative if relative.startswith("../") else f"./{relative}")
    SubElement(head, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(marks))
    order = SubElement(document, "TIME_ORDER")
    times: list[tuple[int, Element, str]] = []
    for number, lane in enumerate(lanes(marks) or [[]], 1):  # annotations on one tier may not overlap
        tier = SubElement(document, "TIER", LINGUISTIC_TYPE_REF="action", TIER_ID=f"{OUR_TIER} {number}")
        for mark in lane:
            node = SubElement(SubElement(tier, "ANNOTATION"), "ALIGNABLE_ANNOTATION")
            node.set("ANNOTATION_ID", f"a{len(times) // 2 + 1}")
            SubElement(node, "ANNOTATION_VALUE").text = mark.label
            times += [(mark.start, node, "TIME_SLOT_REF1"), (mark.end, node, "TIME_SLOT_REF2")]
    for number, (time, node, key) in enumerate(sorted(times, key=lambda slot: slot[0]), 1):
        SubElement(order, "TIME_SLOT", TIME_SLOT_ID=f"ts{number}", TIME_VALUE=str(time))
        node.set(key, f"ts{number}")
    SubElement(
        document, "LINGUISTIC_TYPE", GRAPHIC_REFERENCES="false", LINGUISTIC_TYPE_ID="action", TIME_ALIGNABLE="true"
    )
    ElementTree.indent(document)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(document, "unicode")}\n'


def _value(node: Element) -> str:
    return " ".join(node.findtext("ANNOTATION_VALUE", "").split())
