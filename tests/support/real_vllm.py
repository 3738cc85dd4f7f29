"""Finds a real vLLM for the tests and benchmarks, and serves a model with it by hand."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

# Read on import, since each test starts without specvlm's variables.
PROGRAM = shutil.which(
    os.environ.get("SPECVLM_VLLM_COMMAND") or Path(__file__).parents[2] / ".vllm/bin/vllm"
) or shutil.which("vllm")


def get(url):
    with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
        return response.read().decode()


@contextmanager
def served(model, log, *arguments):
    """Starts it on loopback, and gives its URL without /v1."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}"
    command = [PROGRAM, "serve", model, "--host=127.0.0.1", f"--port={url.rpartition(':')[2]}", *arguments]
    with (
        Path(log).open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, process_group=0) as process,
    ):
        try:
            while not _is_up(url):
                assert process.poll() is None, Path(log).read_text()[-3000:]
                time.sleep(0.5)
            yield url
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _is_up(url):
    with suppress(OSError):
        return get(f"{url}/health") == ""
    return False
