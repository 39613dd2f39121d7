import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection

import faults
import pytest
from jobs import PLUGIN
from streams import served
from videos import action, encode

from actionfuse.recognizer import Prediction, Recognizer, reading

uvicorn = pytest.importorskip("uvicorn")
serving = pytest.importorskip("actionfuse.serving")

FORM = {"Content-Type": "multipart/form-data; boundary=edge"}


@pytest.fixture(scope="module")
def recognizer(finished):
    return Recognizer.load(finished.folder, plugins=[PLUGIN], device="cpu")


@contextmanager
def running(recognizer, token=None, **limits):
    app = serving.create_app(recognizer, token=token, limits=serving.Limits(**limits))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def port(recognizer):
    with running(recognizer, megabytes=3, minutes=0.1) as port:
        yield port


@pytest.fixture(scope="module")
def clip(actions):
    return (actions / "rise/0.mp4").read_bytes()


def form(content, disposition='name="video"; filename="clip.mp4"'):
    return f"--edge\r\nContent-Disposition: form-data; {disposition}\r\n\r\n".encode() + content + b"\r\n--edge--\r\n"


def ask(port, body=None, path="/predict", **headers):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, body, FORM | headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def begun(port, length):
    """An upload that has sent its headers."""
    sender = socket.create_connection(("127.0.0.1", port), timeout=60)
    lines = ["POST /predict HTTP/1.1", "Host: localhost", f"Content-Type: {FORM['Content-Type']}", length, "\r\n"]
    sender.sendall("\r\n".join(lines).encode())
    return sender


def test_the_answers_are_those_of_the_command_line(port, finished, command, tmp_path):
    path = encode(tmp_path / "clip.mp4", action("rise") + action("sink"))
    for route, options in (("/predict", []), ("/timeline?window=0.66", ["--timeline", "--window=0.66"])):
        line = json.loads(command("predict", finished.folder, path, "--json", *options))
        assert ask(port, form(path.read_bytes()), route) == (200, line | {"video": "clip.mp4"})
    assert ask(port, path="/health") == (200, {"status": "ok", "queue": 0})
    described = ask(port, path="/openapi.json")[1]["paths"]
    assert set(described) == {"/predict", "/timeline", "/health"} and "video" in str(described["/predict"])


def test_eight_clients_get_their_own_answers_beside_broken_and_crashing_files(port, recognizer, actions, monkeypatch):
    contents = [path.read_bytes() for path in sorted(actions.rglob("*.mp4"))]
    expected = [answer.probabilities for answer in recognizer.predict_many(contents)]
    monkeypatch.setattr(reading, "read_header", faults.header_or_crash)
    with ThreadPoolExecutor(8) as clients:
        answers = list(clients.map(lambda content: ask(port, form(content)), [b"crash", b"", b"text", *contents]))
    assert [status for status, _ in answers[:3]] == [422] * 3 and "crashed" in answers[0][1]["detail"]
    assert [answer["probabilities"] for _, answer in answers[3:]] == expected


def test_nothing_that_a_request_names_is_opened(port, actions):
    path, visits = actions / "rise/0.mp4", []
    with served(lambda *_: visits.append(1)) as address:
        for name in (str(path), f"file://{path}", f"http://{address}/clip.mp4"):
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{name}\n#EXT-X-ENDLIST\n"
            for content in (name, playlist, f"ffconcat version 1.0\nfile '{name}'\n"):
                assert ask(port, form(content.encode(), f'name="video"; filename="{name}"'))[0] == 422
            assert ask(port, form(name.encode(), 'name="video"'))[0] == 422
    assert not visits


def test_malformed_oversized_and_overlong_uploads_are_refused(port, clip, tmp_path, monkeypatch):
    long = encode(tmp_path / "long.mp4", action("rise"), fps=2).read_bytes()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert ask(port, form(clip + bytes(2_000_000)))[0] == 200
    assert ask(port, clip, **{"Content-Type": "video/mp4"})[0] == 415
    assert ask(port, b"no boundary")[0] in (400, 422) and ask(port, form(clip)[:500])[0] in (400, 422)
    assert ask(port, form(clip), "/timeline?window=0")[0] == 422
    assert ask(port, form(bytes(4_000_000))) == (413, {"detail": "The upload is larger than 3 MB."})
    assert ask(port, form(long)) == (413, {"detail": "The video is longer than 0.1 minutes."})
    with begun(port, "Content-Length: 1000000000000") as sender:
        assert sender.recv(12) == b"HTTP/1.1 413"


def test_an_endless_upload_is_cut_off(port):
    with begun(port, "Transfer-Encoding: chunked") as sender:
        sent = 0
        with suppress(ConnectionError):
            for piece in [form(b"")[:-12], *[bytes(100_000)] * 1000]:
                sender.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
                sent += 1
        assert sent < 1000 and sender.recv(12) == b"HTTP/1.1 413"


def test_a_stalled_upload_loses_its_place(recognizer, clip):
    with running(recognizer, queue=1, patience=0.2) as port, begun(port, "Content-Length: 100") as sender:
        assert sender.recv(12) == b"HTTP/1.1 408"
        assert ask(port, path="/health")[1]["queue"] == 0


def test_a_full_queue_answers_503_and_recovers(recognizer, clip):
    def wait_for(held):
        assert any(ask(port, path="/health")[1]["queue"] == held for _ in range(2000))

    with running(recognizer, queue=2, patience=60) as port:
        with ExitStack() as senders:
            for _ in range(2):
                senders.enter_context(begun(port, "Content-Length: 100"))
            wait_for(2)
            assert ask(port, form(clip))[0] == 503
        wait_for(0)
        assert ask(port, form(clip))[0] == 200


def test_without_a_token_other_sites_are_refused(port, clip):
    assert ask(port, form(clip), Origin="http://other.invalid")[0] == 403
    assert ask(port, form(clip), Host="other.invalid", Origin="http://other.invalid")[0] == 403


def test_serve_needs_a_token_beyond_loopback(finished, command, monkeypatch):
    monkeypatch.delenv("ACTIONFUSE_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It tried to listen."))
    for host in ("0.0.0.0", "::", "", "other.invalid"):
        assert "ACTIONFUSE_TOKEN" in command("serve", finished.folder, "--host", host, status=1)


def test_the_command_listens_on_loopback_and_asks_for_its_token(finished, clip):
    code = "from actionfuse.cli.main import main; exit(main())"
    command = [sys.executable, "-c", code, "serve", finished.folder, "--port=0", "--plugin", PLUGIN]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"ACTIONFUSE_TOKEN": "right"}) as process:
        try:
            port = int(process.stdout.readline().removeprefix(b"Serving at http://127.0.0.1:"))
            for route in ("/predict", "/timeline"):
                tried = [{}, {"Authorization": "Bearer wröng"}, {"Authorization": "Bearer right"}]
                assert [ask(port, form(clip), route, **headers)[0] for headers in tried] == [401, 401, 200]
        finally:
            process.terminate()


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", offline])
        yield browser.new_page(viewport={"width": 390, "height": 800})


def test_the_page_shows_the_answer_for_a_dropped_video(recognizer, clip, page, monkeypatch):
    def drop(name, content):
        files = page.evaluate_handle("new DataTransfer()")
        files.evaluate(
            "(to, [name, bytes]) => to.items.add(new File([new Uint8Array(bytes)], name))", [name, [*content]]
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": files})
        return shown()

    def shown():
        page.locator("#answer", has_not_text="Labelling").wait_for()
        return page.inner_text("body")

    with running(recognizer, token="right") as port:
        page.goto(f"http://127.0.0.1:{port}/")
        assert "needs its token" in drop("<i>clip.mp4", clip)
        page.fill("#token", "right")
        page.press("#token", "Enter")
        assert f"<i>clip.mp4: rise ({recognizer.predict(clip).probabilities['rise']:.0%})" in shown()
        page.check("#timeline")
        assert "0.0 to 0.7 s: " in shown()
        page.set_input_files("#file", {"name": "text.mp4", "mimeType": "video/mp4", "buffer": b"text"})
        assert "cannot be decoded" in shown()

        many = {f"<i>{'long' * 40}{number}": (200 - number) / 20100 for number in range(200)}
        monkeypatch.setattr(recognizer, "predict", lambda _: Prediction(next(iter(many)), many, {}, unsure=True))
        page.uncheck("#timeline")
        assert "but unsure" in drop("clip.mp4", clip)
        assert (page.locator("tr").count(), page.locator("i").count()) == (10, 0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
