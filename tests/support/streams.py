"""Cameras on loopback."""

import base64
import re
import struct
import threading
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import av


@contextmanager
def served(answer):
    """`answer(reader, writer)` handles each connection. Gives the address."""

    class Handler(StreamRequestHandler):
        timeout = 30

        def handle(self):
            with suppress(OSError):
                answer(self.rfile, self.wfile)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def request(reader):
    return b"".join(iter(lambda: reader.readline().lstrip(b"\r\n"), b"")).decode()


def http(*bodies, headers="Content-Type: video/mp2t"):
    """One body for each connection in turn. After the last, it is unavailable."""
    left = list(bodies)

    def answer(reader, writer):
        request(reader)
        writer.write(
            f"HTTP/1.0 200 OK\r\n{headers}\r\n\r\n".encode() + left.pop(0) if left else b"HTTP/1.0 503 -\r\n\r\n"
        )

    return answer


def rtsp(path):
    """An H.264 file without B-frames, as RTP within the RTSP connection (RFC 2326, 10.12; RFC 6184, 5.6)."""
    with av.open(str(path)) as file:
        frames = [re.split(b"\0?\0\0\1", bytes(packet))[1:] for packet in file.demux(video=0) if packet.size]
    sets = ",".join(base64.b64encode(unit).decode() for unit in frames[0] if unit[0] & 31 in (7, 8))
    description = f"v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=fmtp:96 sprop-parameter-sets={sets}\r\n"

    def answer(reader, writer):
        while asked := request(reader):
            body = description if asked.startswith("DESCRIBE") else ""
            headers = [re.search(r"CSeq: \d+", asked)[0], "Session: 1", f"Content-Length: {len(body)}"]
            headers += ["Transport: RTP/AVP/TCP;unicast;interleaved=0-1"] * asked.startswith("SETUP")
            writer.write("\r\n".join(["RTSP/1.0 200 OK", *headers, "", body]).encode())
            if asked.startswith("PLAY"):
                units = ((index, unit, unit is frame[-1]) for index, frame in enumerate(frames) for unit in frame)
                for number, (index, unit, is_last) in enumerate(units):
                    packet = struct.pack("!BBHII", 0x80, 96 + 128 * is_last, number, 3000 * (index + 1), 1) + unit
                    writer.write(struct.pack("!cBH", b"$", 0, len(packet)) + packet)
                return

    return answer
