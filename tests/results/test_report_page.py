"""The report as a browser shows it."""

import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from made_up_runs import made_up_run

from actionfuse.datamodules.decoding import Header
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.sparse_parts import PREVIEW_FRAMES, as_jpeg
from actionfuse.datamodules.store import StoreSettings
from actionfuse.fusion.refitting import refit
from actionfuse.plumbing.files import read_arrays
from actionfuse.results import pictures, report
from actionfuse.run_folder.run import Run

STORED = Path(__file__).parents[1] / "job/stored_run"
QUICK = ("mkl.C=1", "mkl.weighting=uniform", "mkl.calibration=shared")
AWKWARD = ["<img src=x>&amp; {{ 7 * 7 }}", 'it\'s "é" </style>', "W" * 150, "long name " * 15]
MANY = [f"class {number}" for number in range(200)]
TINY_CLASSES = {"train": 2, "test": 1, "signals": [("looks", 0.5)]}
STICKING_OUT = """() => [...document.querySelectorAll("body *:not(.film img, svg *)")]
    .filter(each => each.getBoundingClientRect().right > document.documentElement.clientWidth + 1)
    .map(each => each.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def show(browser):
    """Every page must load nothing but itself, and break no rule of its own policy."""
    page, problems = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: "/report.html" in request.url or problems.append(request.url))
    yield lambda run: page.goto(run.report_file.as_uri()) and page
    page.close()
    assert not problems


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return made_up_run(tmp_path_factory.mktemp("runs") / "kitchen", "mkl.prune=false")


def scored(run):
    scores = read_arrays(run.scores_file)
    guesses = np.array(run.record.classes)[scores["probabilities"].argmax(1)]
    return list(zip(scores["ids"], scores["labels"], guesses, strict=True))


def brightness(element):
    return cv2.imdecode(np.frombuffer(element.screenshot(), np.uint8), cv2.IMREAD_GRAYSCALE).mean()


def test_the_page_names_the_run_and_opens_with_the_score(run, show):
    page, right = show(run), sum(truth == guess for _, truth, guess in scored(run))
    opening = page.inner_text("body").partition("What is confused")[0]
    assert "kitchen" in page.title() and f"{right} of 36" in opening and "Chance is 33.3%" in opening
    assert page.inner_text(".final") == f"{100 * right / 36:.1f}"
    assert page.locator(".chart text").all_text_contents()[:6] == ["0", "20", "40", "60", "80", "100"]


def test_each_cell_leads_to_all_its_videos(run, show):
    page, classes, videos = show(run), run.record.classes, scored(run)
    cells = Counter((truth, guess) for _, truth, guess in videos)
    assert len(cells) > 4 and page.locator(".matrix a").count() == len(cells)
    for (truth, guess), count in cells.items():
        cell = page.locator(".matrix tbody tr").nth(classes.index(truth)).locator("td").nth(classes.index(guess))
        assert cell.inner_text() == str(count)
        cell.locator("a").dispatch_event("click")
        expected = {name for name, *place in videos if place == [truth, guess]}
        assert set(page.locator(":target small:visible").all_inner_texts()) == expected
        assert page.locator(":target img:visible").count() == count


def test_previews_move_unless_the_reader_wants_no_motion(run, show):
    page = show(run)
    film, levels = page.locator(".film:visible").first, []
    assert film.evaluate("film => film.firstChild.getAnimations()[0].playState") == "running"
    page.emulate_media(reduced_motion="reduce")
    assert film.evaluate("film => film.firstChild.getAnimations()[0].playState") == "paused"
    for time in (1400, 2200):
        film.evaluate("(film, time) => { film.firstChild.getAnimations()[0].currentTime = time }", time)
        levels.append(brightness(film))
    assert levels[1] - levels[0] > 50


def test_the_theme_follows_the_screen_but_print_is_light(run, show):
    page = show(run)
    page.emulate_media(color_scheme="dark")
    assert brightness(page) < 60
    page.emulate_media(media="print")
    assert brightness(page) > 190


@pytest.mark.parametrize(
    ("settings", "shape", "expected"),
    [
        ((), {"classes": AWKWARD, "signals": [("a_block_with_a_long_name" * 3, 0.3), ("b", 0.3)]}, AWKWARD[:3]),
        (QUICK, TINY_CLASSES | {"classes": MANY[:51]}, ["class 50"]),
        (QUICK, TINY_CLASSES | {"classes": MANY}, ["class 199", "confused most"]),
        ((), {"test": 0}, ["There are no test videos", "found when held out", "Would more videos help?"]),
        ((), {"train": 1, "test": 1}, ["nothing was tuned", "The score is rough"]),
    ],
    ids=["awkward names", "51 classes", "200 classes", "no test videos", "one video a class"],
)
def test_nothing_is_cut_off_on_a_phone_or_in_print(settings, shape, expected, show, tmp_path):
    page = show(made_up_run(tmp_path / "it's <b>", *settings, **shape))
    assert all(words in page.inner_text("body") for words in ["it's <b>", *expected])
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate(STICKING_OUT) == []
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    page.set_viewport_size({"width": 680, "height": 800})  # A4 within its margins
    page.emulate_media(media="print")
    assert page.evaluate(STICKING_OUT) == []


def test_a_run_of_format_1_refits_into_a_page_with_its_stills_and_curves(show, tmp_path):
    page = show(refit(Run.open(STORED / "format_1"), [f"output_dir={tmp_path}"]))
    assert page.locator(".cell img").count() == 2 and page.locator("polyline").count() == 8
    assert "held-out weights: rgb" not in page.inner_text("body")  # two held-out videos chose nothing
    assert page.evaluate(STICKING_OUT) == []


def test_the_page_keeps_to_its_budget_and_gives_mistakes_the_room(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "BUDGET", 300_000)
    monkeypatch.setattr(report, "MOST_PREVIEWS", 30)
    noise = np.random.default_rng(0).integers(256, size=(108, 144 * PREVIEW_FRAMES, 3), dtype=np.uint8)
    run = made_up_run(tmp_path, *QUICK, picture=as_jpeg(noise))
    page = run.report_file.read_text(encoding="utf-8")
    assert len(page) < 340_000 and page.count("<img") == 30 and "The page has room for" in page
    assert all(f">{name}<" in page for name, truth, guess in scored(run) if truth != guess)


def test_a_preview_shows_the_whole_video_in_order():
    video = np.broadcast_to(np.arange(100, 228, 2, dtype=np.uint8)[:, None, None, None], (64, 60, 80, 3)).copy()
    recording = Recording(video, StoreSettings("pyav", 16, 64, 64, 10), header=Header(80, 60, 16, 4))
    strip = cv2.imdecode(np.frombuffer(recording.picture(), np.uint8), cv2.IMREAD_GRAYSCALE)
    levels = [frame.mean() for frame in np.split(strip, PREVIEW_FRAMES, axis=1)]
    assert levels == pytest.approx(video[2::4, 0, 0, 0], abs=3)
