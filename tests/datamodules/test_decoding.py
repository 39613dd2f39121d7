import tracemalloc
from importlib.util import find_spec

import av
import numpy as np
import pytest
from jobs import python
from videos import encode, encode_hdr, number_of, numbered, sliding

from actionfuse.datamodules import UnreadableVideo, decoding, hdr, read_video
from actionfuse.datamodules.decoding import decode
from actionfuse.datamodules.frame_rate import resample
from actionfuse.datamodules.store import StoredVideo, StoreSettings

DECODERS = ["pyav", pytest.param("decord", marks=pytest.mark.skipif(not find_spec("decord"), reason="no decord"))]
FILES = {
    "h264.mp4": ("libx264", {"bf": "3"}),
    "h264.avi": ("libx264", {"bf": "3"}),
    "mpeg4.avi": ("mpeg4", {"bf": "2"}),
    "h264.ts": ("libx264", {"g": "10"}),
    "vp9.webm": ("libvpx-vp9", {"deadline": "realtime"}),
    "av1.mkv": ("libsvtav1", {"preset": "12"}),
}


@pytest.fixture(scope="module", params=FILES)
def numbered_file(request, tmp_path_factory):
    codec, options = FILES[request.param]
    return encode(tmp_path_factory.mktemp("numbered") / request.param, numbered(40), codec=codec, options=options)


@pytest.mark.parametrize("decoder", DECODERS)
def test_frame_i_is_frame_i(numbered_file, decoder):
    assert [number_of(image) for image in read_video(numbered_file, decoder=decoder)] == list(range(40))
    assert [number_of(image) for _, image in resample(decode(numbered_file, decoder=decoder), 30)] == list(range(40))


@pytest.mark.parametrize("decoder", DECODERS)
def test_a_part_starts_and_ends_on_the_right_frames(numbered_file, decoder):
    frames = decode(numbered_file, decoder=decoder, start=0.5, end=1.0)
    assert [number_of(frame.image()) for frame in frames] == list(range(15, 30))


@pytest.mark.parametrize("decoder", DECODERS)
def test_a_length_is_the_number_of_frames_that_decode(real_data, decoder):
    path = next((real_data / "hmdb51_originals/golf").iterdir())
    with av.open(str(path), metadata_errors="ignore") as file:
        claimed = file.streams.video[0].frames
    video = read_video(path, decoder=decoder)
    assert len(video) == claimed - 1
    assert np.abs(video.astype(int) - read_video(path)).mean() < 0.5


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_phones_rotation_is_applied(tmp_path, decoder, turns):
    upright = sliding([(0, 0)] * 3)
    lying = [np.ascontiguousarray(np.rot90(image, -turns)) for image in upright]
    path = encode(tmp_path / "phone.mov", lying, prepare=lambda stream: stream.set_display_rotation(90 * turns))
    assert np.abs(read_video(path, decoder=decoder).astype(int) - upright).mean() < 3


def test_metadata_that_is_not_utf8_does_no_harm(tmp_path):
    path = encode(tmp_path / "a.avi", numbered(3), codec="mpeg4", prepare=lambda s: s.metadata.update(title="QQQQ"))
    assert b"QQQQ" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"QQQQ", b"\xe9\xff\xfe\xe9"))
    assert len(read_video(path)) == 3


@pytest.mark.parametrize("transfer", [hdr.PQ, hdr.HLG])
def test_an_hdr_copy_looks_like_the_ordinary_one(tmp_path, transfer):
    ordinary = sliding([(0, 0)] * 3, tint=(1, 0.8, 0.5))
    path = encode_hdr(tmp_path / "hdr.mp4", ordinary, transfer)
    assert np.abs(read_video(path).astype(int) - ordinary).mean() < 3


@pytest.mark.parametrize(("fps", "step"), [(25, 1), (30, 1), (50, 2), (60, 2), (240, 8)])
def test_fast_videos_are_thinned_to_the_runs_rate(tmp_path, fps, step):
    path = encode(tmp_path / "a.mp4", numbered(64), fps=fps)
    assert [number_of(image) for _, image in resample(decode(path), 30)] == list(range(0, 64, step))


def test_a_variable_rate_becomes_even(tmp_path):
    times = np.cumsum([0] + [1 / 60] * 20 + [1 / 30] * 10 + [1 / 10] * 5)
    path = encode(tmp_path / "a.mkv", numbered(len(times)), times=times)
    assert np.diff([time for time, _ in resample(decode(path), 30)]) == pytest.approx(1 / 30, abs=0.002)


def test_memory_does_not_grow_with_length(tmp_path):
    def peak(frames):
        path = encode(tmp_path / f"{frames}.mp4", sliding([(t % 20, 0) for t in range(frames)], size=(96, 72)))
        settings = StoreSettings("pyav", 30, 72, 48, 50)
        stored = StoredVideo({part: tmp_path / f"{part}{frames}" for part in ("rgb", "flow", "idt")})
        tracemalloc.start()
        stored.build(path, (image for _, image in settings.frames(path)), settings)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert stored.frames.count == frames
        return used

    peak(500)  # compiles or loads every function, also those that a short video does not reach
    assert peak(600) < 1.3 * peak(100)


@pytest.mark.parametrize(("content", "reason"), [(b"", "decoded"), (b"not a video" * 99, "decoded"), (None, "no such")])
def test_an_unreadable_file_is_named_with_its_reason(tmp_path, content, reason):
    if content is not None:
        (tmp_path / "bad.mp4").write_bytes(content)
    with pytest.raises(UnreadableVideo, match=rf"bad\.mp4: .*{reason}"):
        read_video(tmp_path / "bad.mp4")


def test_input_past_the_limits_is_refused_from_its_header(tmp_path):
    wide = encode(tmp_path / "wide.mkv", [np.zeros((1100, 8200, 3), np.uint8)], codec="mjpeg", pixels="yuvj420p")
    long = encode(tmp_path / "long.mkv", numbered(2), times=[0, 7 * 3600])
    for path in (wide, long):
        with pytest.raises(UnreadableVideo, match="past the limit"):
            decoding.read_header(path)


def test_decord_and_torch_are_not_imported_unasked(tmp_path):
    code = "import sys, actionfuse.datamodules as d; d.read_video(sys.argv[1]); print(*sys.modules)"
    loaded = python("-c", code, encode(tmp_path / "a.mp4", numbered(2))).stdout.split()
    assert {"av", "decord", "torch"}.intersection(loaded) == {"av"}
