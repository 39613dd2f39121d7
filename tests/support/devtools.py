"""Headless Chromium, driven through its DevTools pipe."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest

OFFLINE = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Tab:
    def __init__(self, process):
        self._process, self._session = process, {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)

    def call(self, method, **parameters):
        self._process.stdin.write(
            json.dumps({"id": 1, "method": method, "params": parameters, **self._session}).encode() + b"\0"
        )
        self._process.stdin.flush()
        while "id" not in (
            message := json.loads(b"".join(iter(lambda: self._process.stdout.read(1).strip(b"\0"), b"")))
        ):
            pass
        return message["result"]

    def value(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def wait_for(self, condition):
        self.value(f"(async () => {{ while (!({condition})) await new Promise(go => setTimeout(go, 20)) }})()")


@contextmanager
def browser(profile):
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    options = ["--headless", "--no-sandbox", "--remote-debugging-pipe", f"--user-data-dir={profile}", *OFFLINE]
    command = ["sh", "-c", 'exec timeout 120 "$@" 3<&0 4>&1 >&2', "sh", program, *options]  # it talks on 3 and 4
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()
