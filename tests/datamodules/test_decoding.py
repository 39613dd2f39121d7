import tracemalloc
from functools import partial
from importlib.util import find_spec

import av
import cv2
import numpy as np
import pytest
from jobs import python
from videos import encode, encode_hdr, number_of, numbered, sliding

from actionfuse.datamodules import UnreadableVideo, hdr, read_video
from actionfuse.datamodules.decoding import Frame, Header, decode, read_header
from actionfuse.datamodules.frame_rate import resample
from actionfuse.datamodules.recording import Recording
from actionfuse.datamodules.store import StoreSettings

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
    assert [number_of(image()) for _, image in resample(decode(numbered_file, decoder=decoder), 30)] == list(range(40))


@pytest.mark.parametrize("decoder", DECODERS)
def test_a_part_starts_and_ends_on_the_right_frames(numbered_file, decoder):
    frames = decode(numbered_file, decoder=decoder, start=0.5, end=1.0)
    assert [number_of(frame.image()) for frame in frames] == list(range(15, 30))


@pytest.mark.parametrize("decoder", DECODERS)
def test_a_length_is_the_number_of_frames_that_decode(real_data, decoder):
    path = next((real_data / "hmdb51_originals/golf").iterdir())
    with av.open(str(path)) as file:
        claimed = file.streams.video[0].frames
    video = read_video(path, decoder=decoder)
    assert len(video) == claimed - 1
    assert np.abs(video.astype(int) - read_video(path)).mean() < 0.5


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_all_eight_display_matrices_are_applied(tmp_path, decoder, turns, mirrored):
    stored = np.array(sliding([(0, 0)] * 3))
    path = encode(tmp_path / "a.mov", stored, prepare=lambda s: s.set_display_rotation(90 * turns, hflip=mirrored))
    upright = np.rot90(stored, turns, (1, 2))[:, :, :: -1 if mirrored else 1]
    assert np.abs(read_video(path, decoder=decoder).astype(int) - upright).mean() < 3


def write_components(path, components, matrix, transfer=2):
    """Lossless 10-bit limited range, from (H, W, 3) of brightness and two colour differences."""
    codes = (4 * (components * [219, 224, 224] + [16, 128, 128])).round().astype(np.uint16)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("ffv1", 30)
        stream.cctx.height, stream.cctx.width, stream.cctx.pix_fmt = *codes.shape[:2], "yuv444p10le"
        stream.cctx.colorspace, stream.cctx.color_trc = matrix, transfer
        frame = av.VideoFrame(stream.cctx.width, stream.cctx.height, "yuv444p10le")
        for plane, values in zip(frame.planes, codes.transpose(2, 0, 1), strict=True):
            np.frombuffer(plane, np.uint16).reshape(plane.height, -1)[:, : plane.width] = values
        file.mux(stream.encode(frame) + stream.encode())
    return path


def test_ycgco_has_its_true_colours(tmp_path):
    image = sliding([(0, 0)], tint=(1, 0.4, 0.7))[0]
    r, g, b = image.transpose(2, 0, 1) / 255
    path = write_components(tmp_path / "a.mkv", np.dstack([r + 2 * g + b, 2 * g - r - b, 2 * r - 2 * b]) / 4, 8)
    assert np.abs(read_video(path).astype(int) - image).max() <= 1


def test_ictcp_has_its_true_colours(tmp_path):
    image = sliding([(0, 0)], tint=(1, 0.6, 0.8))[0]
    to_cones = np.array([[0.2958, 0.6231, 0.0811], [0.1562, 0.7273, 0.1165], [0.0351, 0.1566, 0.8083]])  # from BT.709
    power = (203 * (image / 255) ** 2.4 @ to_cones.T / 10_000) ** (2610 / 16384)
    signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    ictcp = signal @ np.array([[0.5, 0.5, 0], [1.6138, -3.3235, 1.7097], [4.3782, -4.2456, -0.1326]]).T
    path = write_components(tmp_path / "a.mkv", ictcp, 14, hdr.PQ)
    assert np.abs(read_video(path).astype(int) - image).mean() < 1


@pytest.mark.parametrize("matrix", [1, 3, *range(4, 18)])
def test_grey_is_grey_in_every_colour_matrix(tmp_path, matrix):
    path = write_components(tmp_path / "a.mkv", np.full((16, 16, 3), [0.5, 0, 0]), matrix)
    assert np.abs(read_video(path) - 127.5).max() < 3


def test_frames_keep_one_size_when_the_streams_changes(tmp_path):
    images = numbered(40)
    pieces = [images[:20], [image.repeat(2, 0) for image in images[20:]]]
    joined = b"".join(encode(tmp_path / "a.ts", piece).read_bytes() for piece in pieces)
    video = read_video(joined)
    assert [number_of(image) for image in video] == list(range(40))
    assert np.array_equal([frame.image() for frame in decode(joined, start=1)], video[30:])


def test_bytes_arrays_and_folders_give_what_the_file_gives(tmp_path):
    path = encode(tmp_path / "a.mp4", sliding([(t, 0) for t in range(12)], size=(128, 96), tint=(1, 0.8, 0.5)), fps=10)
    video, folder = read_video(path), tmp_path / "frames é"
    folder.mkdir()
    for number, image in enumerate(video):
        suffix = (".png", ".BMP", ".tif")[number % 3]
        (folder / f"img{number + 1}{suffix}").write_bytes(cv2.imencode(suffix, image[..., ::-1])[1])
    for other in ("._img1.png", "cover.png", "flow_x_00001.png", "notes1.txt"):
        (folder / other).write_bytes((folder / "img1.png").read_bytes())
    expected = list(decode(path, short_side=48, start=0.3, end=1.1))
    for source in (path.read_bytes(), video, folder):
        assert np.array_equal(read_video(source), video)
        assert read_header(source, fps=10) == Header(128, 96, 10, pytest.approx(1.2))
        frames = list(decode(source, short_side=48, start=0.3, end=1.1, fps=10))
        assert [frame.time for frame in frames] == pytest.approx([frame.time for frame in expected])
        assert np.abs(np.array([f.image() for f in frames], int) - [f.image() for f in expected]).mean() < 2


def test_a_folders_frames_are_one_series(tmp_path):
    images = numbered(20)
    cv2.imwrite(str(tmp_path / "preview1.png"), images[9])
    for number, image in enumerate(images):
        cv2.imwrite(str(tmp_path / f"rgb_{number}.png"), image)
    assert list(map(number_of, read_video(tmp_path))) == list(range(20))
    (tmp_path / "preview1.png").unlink()
    for number, image in enumerate(images):
        cv2.imwrite(str(tmp_path / f"depth_{number}.png"), image)
    with pytest.raises(UnreadableVideo, match=r"several series of images, such as depth_0\.png and rgb_0\.png"):
        read_video(tmp_path)


def test_a_half_downloaded_file_says_what_is_missing(tmp_path):
    late = [25200 + index / 30 for index in range(120)]
    mkv, mp4 = (encode(tmp_path / name, numbered(120), times=late).read_bytes() for name in ("a.mkv", "a.mp4"))
    assert read_header(mkv[: len(mkv) * 3 // 4]).damage.endswith("of 4.0 s")
    with pytest.raises(UnreadableVideo, match="its index is missing"):
        read_header(mp4[: len(mp4) // 2])


def test_a_damaged_image_leaves_a_gap(tmp_path):
    for number, image in enumerate(numbered(4)):
        (tmp_path / f"{number}.jpg").write_bytes(cv2.imencode(".jpg", image)[1] if number % 2 else b"")
    said = []
    assert [(f.time, number_of(f.image())) for f in decode(tmp_path, fps=1, damaged=said.append)] == [(1, 1), (3, 3)]
    assert said == ["damaged frames were skipped"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((2, 8, 8, 3)), "<array>: .*uint8.*float64"),
        (np.zeros((2, 3, 8, 8), np.uint8), r"<array>: .*\(T, H, W, 3\)"),
        (np.zeros((0, 8, 8, 3), np.uint8), "<array>"),
        (b"", "<bytes>"),
        (b"not a video", "<bytes>"),
    ],
)
def test_bad_input_in_memory_is_explained(source, message):
    with pytest.raises(UnreadableVideo, match=message):
        read_video(source)


def test_resampling_converts_only_what_is_asked_for_and_once():
    converted = []

    def image(number):
        converted.append(number)
        return np.full((2, 2, 3), 40 * number, np.uint8)

    frames = list(resample((Frame(number, partial(image, number)) for number in range(4)), 4))
    assert not converted
    assert [frame.image()[0, 0, 0] for frame in frames[:5] * 2] == [0, 10, 20, 30, 40] * 2
    assert converted == [0, 1]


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
    assert [number_of(image()) for _, image in resample(decode(path), 30)] == list(range(0, 64, step))


def test_a_variable_rate_becomes_even(tmp_path):
    times = np.cumsum([0] + [1 / 60] * 20 + [1 / 30] * 10 + [1 / 10] * 5)
    path = encode(tmp_path / "a.mkv", numbered(len(times)), times=times)
    assert np.diff([time for time, _ in resample(decode(path), 30)]) == pytest.approx(1 / 30, abs=0.002)


def test_memory_does_not_grow_with_length(tmp_path):
    def peak(frames):
        path = encode(tmp_path / f"{frames}.mp4", sliding([(t % 20, 0) for t in range(frames)], size=(96, 72)))
        settings = StoreSettings("pyav", 30, 72, 48, 50)
        stored = Recording(path, settings, folder=tmp_path, content=str(frames))
        tracemalloc.start()
        stored.compute(["rgb", "flow", "tracks", "stills-8"])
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


def test_frames_past_the_limit_are_refused_from_the_header(tmp_path):
    wide = encode(tmp_path / "wide.mkv", [np.zeros((1100, 8200, 3), np.uint8)], codec="mjpeg", pixels="yuvj420p")
    with pytest.raises(UnreadableVideo, match="past the limit"):
        read_header(wide)


def test_the_limit_is_on_the_span_that_is_asked_for(tmp_path):
    hours = 50 * 3600
    long = encode(tmp_path / "long.mkv", numbered(3), times=[0, hours, hours + 1])
    with pytest.raises(UnreadableVideo, match="past the limit of 48 hours"):
        next(decode(long))
    assert [number_of(frame.image()) for frame in decode(long, start=hours)] == [1, 2]
    late = encode(tmp_path / "late.mkv", numbered(30), times=hours + np.arange(30) / 30)
    assert len(read_video(late)) == 30
    assert read_header(late) == Header(128, 64, 30, pytest.approx(1, abs=0.01))


def test_decord_and_torch_are_not_imported_unasked(tmp_path):
    code = "import sys, actionfuse.datamodules as d; d.read_video(sys.argv[1]); print(*sys.modules)"
    loaded = python("-c", code, encode(tmp_path / "a.mp4", numbered(2))).stdout.split()
    assert {"av", "decord", "torch"}.intersection(loaded) == {"av"}
