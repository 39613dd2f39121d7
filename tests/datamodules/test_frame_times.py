"""Each frame shows the tick at which it was filmed, so its time can be checked against its pixels."""

from fractions import Fraction

import av
import numpy as np
import pytest
from videos import encode, number_of, numbered, remux

from actionfuse.datamodules import UnreadableVideo
from actionfuse.datamodules.decoding import decode, read_header
from actionfuse.datamodules.packets import Packets

CODECS = {
    "h264": {"codec": "libx264", "options": {"g": "12", "x264-params": "b-adapt=0:scenecut=0"}},
    "h264-open": {"codec": "libx264", "options": {"g": "10", "x264-params": "b-adapt=0:scenecut=0:open-gop=1"}},
    "hevc": {"codec": "libx265", "options": {"g": "10", "x265-params": "log-level=none:b-adapt=0:pools=none"}},
    "mpeg2": {"codec": "mpeg2video", "options": {"g": "12", "bf": "2"}},
    "mpeg4": {"codec": "mpeg4", "options": {"g": "12", "bf": "2"}},
    "mjpeg": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "vp9": {"codec": "libvpx-vp9", "options": {"g": "12", "deadline": "realtime"}},
    "wmv": {"codec": "wmv2", "options": {"g": "12"}},
}
CONTAINERS = {  # the codecs and the timing patterns that each can hold
    "mp4": ("h264 h264-open hevc mpeg4", "even dropped late"),
    "fragmented.mp4": ("h264 hevc", "even dropped"),
    "mkv": ("h264-open hevc vp9 mjpeg", "even dropped late"),
    "avi": ("h264 h264-open mpeg4 mjpeg", "even dropped"),
    "avi.mp4": ("h264 h264-open mpeg4", "even"),
    "ts": ("h264 h264-open hevc mpeg2", "even dropped late joined"),
    "mpg": ("mpeg2 h264", "even late joined"),
    "flv": ("h264", "even dropped"),
    "wmv": ("wmv", "even dropped"),
    "h264": ("h264 h264-open", "even joined"),
    "hevc": ("hevc", "even joined"),
    "m2v": ("mpeg2", "even joined"),
    "m4v": ("mpeg4", "even joined"),
    "mjpeg": ("mjpeg", "even"),
}
CASES = [(c, k, p) for c, (codecs, patterns) in CONTAINERS.items() for k in codecs.split() for p in patterns.split()]


def film(folder, container, codec, ticks, fps=30, clock=0):
    """`clock` is the seconds that the recording's clock shows at tick 0."""
    images, times = numbered(max(ticks) + 1), [clock + Fraction(int(tick)) / fps for tick in ticks]
    path = encode(
        folder / f"a.{'avi' if container == 'avi.mp4' else container}",
        [images[tick] for tick in ticks],
        fps=fps,
        times=times,
        tick=1 / Fraction(fps),
        muxer={"movflags": "frag_keyframe+empty_moov"} if container == "fragmented.mp4" else None,
        format="m4v" if container == "m4v" else None,
        **CODECS[codec],
    )
    return remux(path, folder / "copy.mp4") if container == "avi.mp4" else path


def seen(source, **options):
    return [(frame.time, number_of(frame.image())) for frame in list(decode(source, **options))]


@pytest.mark.parametrize(("container", "codec", "pattern"), CASES)
def test_every_frame_has_its_time_in_every_span(tmp_path, container, codec, pattern):
    rng = np.random.default_rng(list(f"{container}{codec}{pattern}".encode()))
    fps = 25 if container == "mjpeg" else rng.choice([24, 30, Fraction(30000, 1001)])  # JPEG states no rate
    ticks = [t for t in range(110) if pattern != "dropped" or not 10 < t < 95 or (rng.random() > 0.3 and t // 10 != 6)]
    if pattern == "joined":  # the clock goes back, and then hours ahead
        pieces = zip((ticks[:50], ticks[50:80], ticks[80:]), (0, -1, -2 if container == "m4v" else 3600), strict=True)
        content = b"".join(film(tmp_path, container, codec, piece, fps, clock).read_bytes() for piece, clock in pieces)
        path = tmp_path / f"joined.{container}"
        path.write_bytes(content)
    else:
        path = film(tmp_path, container, codec, ticks, fps, 7 * 3600 * (pattern == "late"))
    said = []
    whole = seen(path, damaged=said.append)
    assert [tick for _, tick in whole] == ticks
    # MPEG-PS packs many of these tiny frames under one stamp, which FFmpeg may give to a neighbour.
    slack = 1.1 / float(fps) if container == "mpg" and pattern != "even" else 0.002
    assert [time for time, _ in whole] == pytest.approx([float(tick / fps) for tick in ticks], abs=slack)
    header = read_header(path)
    assert header.seconds == pytest.approx(float(110 / fps), abs=max(slack, 0.015))
    assert not said and not header.damage
    for start in [*rng.uniform(0, header.seconds, 6), *rng.choice([time for time, _ in whole], 5), whole[-1][0], 99]:
        source = path.read_bytes() if rng.random() < 0.3 else path
        part = seen(source, start=start, end=start + 0.4, damaged=said.append)
        assert part == [(time, tick) for time, tick in whole if start <= time + 1e-6 < start + 0.4]
    assert not said


def test_packed_b_frames_keep_their_times_when_copied_into_mp4(real_data, tmp_path):
    original = next((real_data / "hmdb51_originals/golf").iterdir())
    for path in (original, remux(original, tmp_path / "copy.mp4")):
        times = [frame.time for frame in decode(path)]
        assert times == pytest.approx(np.arange(len(times)) / 30)
        assert read_header(path).seconds == pytest.approx(len(times) / 30)
        assert [frame.time for frame in decode(path, start=2)] == times[60:]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mts", "h264"), ("a.avi", "mpeg4"), ("a.mpg", "mpeg2"), ("a.h264", "h264"), ("a.mkv", "h264-open")],
)
def test_reading_all_segments_takes_linear_work(tmp_path, monkeypatch, name, codec):
    read, count = Packets._read, [0]

    def counted(self):
        for packet in read(self):
            count[0] += 1
            yield packet

    def work(seconds):
        path = encode(tmp_path / f"{seconds}{name}", numbered(120) * (seconds // 4), **CODECS[codec])
        count[0] = 0
        assert (
            sum(1 for start in range(0, seconds, 2) for _ in decode(path, start=start, end=start + 2)) == 30 * seconds
        )
        return count[0]

    monkeypatch.setattr(Packets, "_read", counted)
    assert work(64) < 5 * work(16)


@pytest.mark.parametrize(
    ("container", "codec"), [("avi", "mjpeg"), ("avi", "h264"), ("mp4", "h264"), ("mp4", "hevc"), ("mkv", "vp9")]
)
@pytest.mark.parametrize("early", [True, False])
def test_a_damaged_frame_is_passed_over_and_reported(tmp_path, container, codec, early):
    index = int((container, codec) == ("avi", "h264")) if early else 50  # that first packet holds the only header
    content = film(tmp_path, container, codec, range(90)).read_bytes()
    with av.open(str(tmp_path / f"a.{container}")) as file:
        packet = list(file.demux(video=0))[index]
    at = content.index(bytes(packet), packet.pos)
    said = []
    frames = seen(content[:at] + bytes(packet.size) + content[at + packet.size :], damaged=said.append)
    assert len(frames) >= 75 and said
    assert [tick for _, tick in frames[-20:]] == list(range(70, 90))
    assert [time for time, _ in frames[-20:]] == pytest.approx(np.arange(70, 90) / 30, abs=0.001)


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.mp4", "a.flv"])
def test_a_cut_off_file_is_as_long_as_what_is_left(tmp_path, name):
    muxer = {"movflags": "faststart"} if name == "a.mp4" else None
    path = encode(tmp_path / name, numbered(200), fps=10, options={"bf": "0", "g": "10"}, muxer=muxer)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    frames, header = seen(path), read_header(path)
    assert 50 < len(frames) < 170
    assert [tick for _, tick in frames[:-1]] == list(range(len(frames) - 1))
    assert header.seconds == pytest.approx(len(frames) / 10, abs=0.11)
    assert "cut off" in header.damage


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_longer_sound_is_neither_length_nor_damage(tmp_path, name):
    with av.open(str(tmp_path / name), "w") as file:
        video, sound = file.add_stream("mpeg4", 10, width=128, height=64), file.add_stream("aac", 8000)
        for image in numbered(10):
            file.mux(video.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 8000 * 15), np.float32), "fltp", "stereo")
        silence.sample_rate, silence.pts = 8000, 0
        file.mux(video.encode() + sound.encode(silence) + sound.encode())
    header = read_header(tmp_path / name)
    assert (header.seconds, header.damage) == (pytest.approx(1), "")


@pytest.mark.parametrize("container", CONTAINERS)
def test_random_damage_gives_rising_times_or_a_named_error(tmp_path, container):
    path = film(tmp_path, container, CONTAINERS[container][0].split()[0], range(70))
    content, rng = np.fromfile(path, np.uint8), np.random.default_rng(0)
    for _ in range(4):
        broken = content[: rng.integers(len(content) // 2, 2 * len(content))].copy()
        broken[rng.integers(len(broken), size=20)] = rng.integers(256, size=20)
        broken.tofile(path)
        try:
            read_header(path)
            for start in (0, 1.5):
                assert (np.diff([time for time, _ in seen(path, start=start)]) > 0).all()
        except UnreadableVideo as error:
            assert path.name in str(error)
