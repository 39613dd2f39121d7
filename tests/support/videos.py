"""Small videos with known content."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import cv2
import numpy as np

from actionfuse.datamodules import hdr

BITS = 8


def encode(path, images, **options):
    # Run as root, SVT-AV1 gives its caller's thread real-time priority, which every later child process would inherit.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_encode, path, images, **options).result()


def _encode(
    path,
    images,
    *,
    codec="libx264",
    fps=30,
    options=None,
    pixels="yuv420p",
    times=None,
    prepare=None,
    tick=Fraction(1, 1000),
    muxer=None,
    format=None,
):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format, container_options=muxer) as container:
        stream = container.add_stream(codec, Fraction(fps), options or {})
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        stream.cctx.pix_fmt, stream.cctx.bit_rate = pixels, 2_000_000
        if times is not None:
            stream.cctx.time_base = tick
        if prepare:
            prepare(stream)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, format="rgb48le" if image.dtype == np.uint16 else "rgb24")
            if times is not None:
                frame.pts, frame.time_base = round(times[index] / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def remux(source, path):
    """As `ffmpeg -i x.avi -c copy x.mp4` does: decoding times pass for presentation times."""
    with av.open(str(source)) as original, av.open(str(path), "w") as copy:
        stream = copy.add_stream_from_template(original.streams.video[0])
        for packet in original.demux(video=0):
            if packet.size:
                packet.pts, packet.stream = packet.dts, stream
                copy.mux(packet)
    return path


def encode_hdr(path, ordinary, transfer):
    """BT.2408's mapping of standard range into HDR, with the matrix of BT.2087."""
    to_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits = 203 * (np.array(ordinary) / 255) ** 2.4 @ to_2020.T
    if transfer == hdr.PQ:
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (nits @ [0.2627, 0.6780, 0.0593] / 1000)[..., None] ** (-1 / 6)
        curved = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), curved)

    def tag(stream):
        stream.cctx.color_trc, stream.cctx.color_primaries = transfer, 9

    return encode(path, list((65535 * signal).astype(np.uint16)), pixels="yuv420p10le", prepare=tag)


def numbered(count):
    """Frames that show their own number in binary stripes."""
    stripes = (np.arange(count)[:, None] >> np.arange(BITS) & 1) * 255
    return list(np.broadcast_to(stripes.repeat(16, 1)[:, None, :, None], (count, 64, 16 * BITS, 3)).astype(np.uint8))


def number_of(image):
    stripes = cv2.resize(image, (BITS, 1), interpolation=cv2.INTER_AREA)[0].mean(1)
    return int((stripes > 127) @ 2 ** np.arange(BITS))


def sliding(shifts, *, size=(64, 48), seed=0, tint=(1, 1, 1)):
    """A smooth texture, moved by each (dx, dy) of `shifts` from where it starts."""
    coarse = np.random.default_rng(seed).uniform(40, 215, (size[1] // 6, size[0] // 6)).astype(np.float32)
    texture = (cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)[..., None] * tint).clip(0, 255).astype(np.uint8)
    moves = (np.array([[1.0, 0, dx], [0, 1, dy]]) for dx, dy in shifts)
    return [cv2.warpAffine(texture, move, size, borderMode=cv2.BORDER_REFLECT) for move in moves]


ACTIONS = {"rise": ((0, -1), (1, 0.7, 0.7)), "sink": ((0, 1), (0.7, 0.7, 1))}


def action(name, *, seed=0, frames=20, fps=30):
    """A patch that rises or sinks before a still background, at the same speed whatever the frame rate."""
    step, tint = ACTIONS[name]
    images = sliding([(0, 0)] * frames, seed=seed + 1000)
    for image, moved in zip(
        images, sliding(np.outer(range(frames), step) * 30 / fps, seed=seed, tint=tint), strict=True
    ):
        image[:, 20:44] = moved[:, 20:44]
    return images


def write_actions(root, per_class):
    for offset, name in enumerate(ACTIONS):
        for number in range(per_class):
            encode(root / name / f"{number}.mp4", action(name, seed=2 * number + offset))
    return root


MOVES = {"left": (-2, 0), "right": (2, 0), "up": (0, -2), "down": (0, 2)}


def swipe(way, seed, frames=20):
    """A small square that moves over a background of its own."""
    images, patch = (
        sliding([(0, 0)] * frames, size=(96, 96), seed=seed),
        sliding([(0, 0)], size=(24, 24), seed=seed + 1),
    )
    x, y = 36 + np.random.default_rng(seed).integers(-8, 9, 2)
    for time, image in enumerate(images):
        dx, dy = np.multiply(MOVES[way], time - frames // 2)
        image[y + dy : y + dy + 24, x + dx : x + dx + 24] = 255 - patch[0]
    return images


def write_swipes(root, ways, count, **options):
    for offset, way in enumerate(ways):
        for number in range(count):
            encode(root / way / f"{number}.mp4", swipe(way, 1000 * offset + 2 * number, **options))
    return root
