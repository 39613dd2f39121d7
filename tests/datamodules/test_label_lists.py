from datetime import time, timedelta

import openpyxl
import pytest
from videos import encode, numbered

from actionfuse.configs import DataConfig, InputError
from actionfuse.configs.schema import ColumnsConfig
from actionfuse.datamodules.listing import list_videos

CLEAN = "path,label,start,end\nclips/é 1.mp4,walk,0.5,2\nclips/2.mp4,run,,\n"


@pytest.fixture
def read(tmp_path):
    """Lists a text beside a.mp4, which has 100 frames at 25 a second."""
    encode(tmp_path / "a.mp4", numbered(100), fps=25)

    def read(content, name="list.csv", time_unit=None, **columns):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        data = DataConfig("csv", str(tmp_path / name), time_unit=time_unit, columns=ColumnsConfig(**columns))
        return list_videos(data)

    return read


def labels(listing):
    return {video.id: video.label for video in listing.videos}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("0.5", "0,5"),
        CLEAN.replace("0.5", '"0,5"'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("path,label", " Path , LABEL"),
        CLEAN.replace("path,label", "File name,Class"),
        'My 5" clips, "January\n\n' + CLEAN.replace("\n", "\n,,,\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("clips/", ".\\clips\\"),
        CLEAN.replace("walk", '"walk"').replace("é", "e\u0301").replace(",,\n", "\n"),
        CLEAN.replace("end", "end,note").replace(",2\n", ',2,"two lines,\nwith a, b, c, d, e and ""f"""\n'),
    ],
)
def test_a_spreadsheets_csv_reads_as_the_clean_one(read, text):
    videos = [(video.id, video.label, video.group, video.start, video.end) for video in read(text).videos]
    assert videos == [
        ("clips/2.mp4", "run", "clips/2.mp4", 0, None),
        ("clips/é 1.mp4#0.5-2", "walk", "clips/é 1.mp4", 0.5, 2),
    ]


@pytest.mark.parametrize(
    ("header", "cells", "settings"),
    [
        ("start_time,end_time", "1,3", {}),
        ("t_start,t_end", "1,3", {}),
        ("Start (s),Stop (s)", "1,3", {}),
        ("startTime,endTime", "00:01,0:00:03.000", {}),
        ("Begin Time - ss.msec,End Time - ss.msec", "1,3", {}),
        ("onset,offset", "1 s,3000ms", {}),
        ("from,to", "1,3", {}),
        ("start,duration", "1,2", {}),
        ("start,end,duration", "1,3,4", {}),
        ("start_sec,duration_ms", "1,2000", {}),
        ("startMs,End [ms]", "1000,3000", {}),
        ("start_frame,frame_end", "25,75", {}),
        ("first_frame,last_frame", "25,75", {}),
        ("start_timestamp,stop_timestamp,start_frame,stop_frame", "00:00:01.00,00:00:03.00,60,180", {}),
        ("start,end", "25,75", {"time_unit": "frames"}),
        ("start,end", "1000,3000", {"time_unit": "ms"}),
        ("Anfang,Dauer,end", "1,2,4", {"start": "Anfang", "duration": "dauer"}),
    ],
)
def test_times_are_read_under_their_usual_names_and_units(read, header, cells, settings):
    listing = read(f"path,label,{header}\na.mp4,x,{cells}", **settings)
    assert (labels(listing), listing.notes) == ({"a.mp4#1-3": "x"}, [])


def test_long_clock_times_and_proven_decimal_commas(read):
    listing = read("path;label;start;end\nb.mp4;x;75:30;1:20:00,5\nb.mp4;y;0,5;1,200")
    assert labels(listing) == {"b.mp4#4530-4800.5": "x", "b.mp4#0.5-1.2": "y"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        ("Datei,Klasse\na.mp4,x", "data.columns.path=NAME"),
        ("path,label\na.mp4,", "line 2: the label is empty"),
        ("path,label\na,b.mp4,x", "line 2: more cells"),
        ("path,label\na.mp4,Run\nb.mp4,run", "line 3: .* one spelling"),
        ("path,label\na.mp4,x\na.mp4,y", "line 3: a.mp4 is listed above"),
        ("path,label,split\na.mp4,x,train\nb.mp4,x,dev", "line 3: the split is 'dev'"),
        ('path,label,note\na.mp4,x,\nb.mp4,x,"oh\nc.mp4,y,', "line 3: a quote"),
        ('path,label,note\na.mp4,x,"oh\nb.mp4,x,\nc.mp4,y,5"\nd.mp4,y,', "line 2: a quote"),
        ('path,label,note,end\na.mp4,x,"oh,2', "line 2: a quote"),
        pytest.param('path,label,note\na.mp4,x,"oh\n' + "b.mp4,x,\n" * 20000, "line 2: a quote", id="long"),
        ("path,label,start\na.mp4,x,1:75", "line 2: start is '1:75'"),
        ("path,label,start\na.mp4,x,00:00:01:12", "line 2: start is '00:00:01:12'"),
        ("path,label,start,end\nb.mp4,x,NA,NA\na.mp4,x,n/a,1", "line 3: start is 'n/a'"),
        ("path,label,start,end\na.mp4,x,2,1", "line 2: start must"),
        ("path\tlabel\tstart\tend\nb.mp4\tx\t900\t1,200", "line 2: end is '1,200', which could be 1200 or 1.200"),
        ("path,label,start,end\na.mp4,x,0,30", "line 2: the end, 30 s, is past .* 4.00 s .*time_unit=frames"),
        ("path,label,start,end\na.mp4,x,4.5,4.9", "line 2: the start, 4.5 s, is past"),
        ("path,label,start_frame\na.mp4,x,1.5", "line 2: .* whole numbers"),
        ("path,label,start,end_frame\na.mp4,x,1,50", "Say what 'start' is in"),
        ("path,label,start,begin\na.mp4,x,1,2", "'start' or 'begin'. .*data.columns.start"),
        ("path,label,rally_start\na.mp4,x,1", "data.columns.start=rally_start"),
        ("path,label,RallyStart,RallyEnd\na.mp4,x,1s,2s", "data.columns.start=rallystart"),
        ("path,label,start_min,start_sec\na.mp4,x,1,2", "spread over the columns 'start_sec' and 'start_min'"),
        ("path,label,start,start_frame\na.mp4,x,1,25\nb.mp4,x,,25", "spread over .* 'start' and 'start_frame'"),
        ("path,label,age,time\na.mp4,x,20-30,0:01 - 0:03", "'time' holds ranges"),
        ("path,label,start (mm.ss)\na.mp4,x,0.02", "would be read as seconds"),
        ("path,label,offset,duration\na.mp4,x,1,2", "data.columns.start=offset"),
        ("a.mp4 1 3 5", "line 1: '1 3 5' is more than one label"),
        ("a.mp4,walk,0,2", "line 1: 'walk,0,2' is more than one label"),
        ("a.mp4 1\nmy b.mp4", "line 2: expected a path and then a label"),
    ],
)
def test_what_is_ambiguous_names_its_place_and_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_settings_that_do_not_fit_the_file_are_refused(read):
    with pytest.raises(InputError, match="Did you mean anfang"):
        read("path,label,Anfang\na.mp4,x,1", start="Anfnag")
    with pytest.raises(InputError, match="'start_ms' is in ms"):
        read("path,label,start_ms\na.mp4,x,1", time_unit="frames")


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("path,label,t0,t1\na.mp4,x,1,2", "not read: t0, t1"),
        ("path,label,duration\na.mp4,x,4", "not read: duration"),
        ("path,label,start,end\na.mp4,x,0.5,9", "line 2 (a.mp4#0.5-9 of 4.0 s)"),
        ("path,label,subject\na.mp4,x,7", "data.columns.group=subject"),
        ("path,label,group\na.mp4,x,Mary Ann\nb.mp4,x,maryann", "'Mary Ann' = 'maryann'"),
    ],
)
def test_what_may_be_a_mistake_is_noted(read, content, note):
    (found,) = read(content).notes
    assert note in found


def test_a_workbook_is_read_as_excel_shows_it(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["My clips"])
    sheet = book.create_sheet("Clips")
    for row in (
        ["Video", "Label", "Start", "End"],
        ["b.mp4", 1, 0.5, time(0, 1, 2, 500_000)],
        ["b.mp4", 2.0, time(1, 30), timedelta(hours=25)],
    ):
        sheet.append(row)
    sheet["C3"].number_format = "h:mm"
    book.save(tmp_path / "list.xlsx")
    assert labels(read(None, "list.xlsx")) == {"b.mp4#0.5-62.5": "1", "b.mp4#90-90000": "2"}
    book.copy_worksheet(sheet)
    book.save(tmp_path / "list.xlsx")
    with pytest.raises(InputError, match="sheets Clips and Clips Copy"):
        read(None, "list.xlsx")
    with pytest.raises(InputError, match="cannot be read as an Excel workbook"):
        read(CLEAN, "list.xlsx")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a.mp4 0\r\nmy clip (2).MP4 1\r\n", {"a.mp4": "0", "my clip (2).MP4": "1"}),
        ("a.mp4\tbrush hair\nb.mp4\tgesture 2", {"a.mp4": "brush hair", "b.mp4": "gesture 2"}),
        ("a.mp4,walk\nb.mp4,run", {"a.mp4": "walk", "b.mp4": "run"}),
        ("path label\na.mp4 walk", {"a.mp4": "walk"}),
        ("x/clip 1 2 0\nx/clip 2 2 1", {"raw/x/clip 1": "0", "raw/x/clip 2": "1"}),
        ("raw/x/clip 1 0\nraw/x/clip 2 1", {"raw/x/clip 1": "0", "raw/x/clip 2": "1"}),
        ("video_id,label\na,walk", {"a.mp4": "walk"}),
        ("path,label\nother/a.mp4,walk", {"other/a.mp4": "walk"}),
    ],
)
def test_lists_with_no_header_or_partial_paths(read, tmp_path, content, expected):
    for clip in ("clip 1", "clip 2"):
        (tmp_path / "raw/x" / clip).mkdir(parents=True)
        for frame in ("1.jpg", "2.jpg"):
            (tmp_path / "raw/x" / clip / frame).touch()
    assert labels(read(content, "list.txt")) == expected


def test_kinetics_videos_may_be_whole_cut_or_missing(read, tmp_path):
    encode(tmp_path / "run/-cut_000010_000020.mp4", numbered(5))
    encode(tmp_path / "run/short.mp4", numbered(60))
    rows = ["walk,a,1,3,train,0", "run,-cut,10,20,validate,0", "run,short,7,9,train,0", "run,gone,0,10,train,0"]
    listing = read("\n".join(["label,youtube_id,time_start,time_end,split,is_cc", *rows]))
    assert [(video.id, video.group, video.split) for video in listing.videos] == [
        ("a.mp4#1-3", "a", "train"),
        ("run/-cut_000010_000020.mp4", "-cut", "val"),
        ("run/short.mp4", "short", "train"),
    ]
    assert len(listing.notes) == 1 and "3 of 4" in listing.notes[0] and "gone" in listing.notes[0]
