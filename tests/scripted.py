"""A backend whose replies are scripted, for models named `scripted:NAME`.

`python -m tests.scripted ARGS` is the real command with this backend added.

A row's question can hold the script: in "Total? [a=12 b=13 judge=12]" model `scripted:a` answers 12.
With no script, a model's answer is a hash of its name and the question. Variables:

    SCRIPTED_LOG      a file that gets a JSON line for each load, unload and computed call
    SCRIPTED_ROOM     how many models fit the device (default: all)
    SCRIPTED_STALL    the number of the batch, from 1, that never ends; the log then says `stall`
    SCRIPTED_KILL     the number of the file write or SQL statement at which the command kills itself

Scripted runs take turns on one pretend device, unless each has its own TMPDIR.
"""

import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
import zlib
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from specvlm_cli.backends.registry import SCHEMES
from specvlm_cli.errors import RowError
from specvlm_cli.requests import Likelihood, Reply, Score, key_of
from specvlm_cli.requests.backend import Backend
from specvlm_cli.requests.resources import WEIGHT_SHARE

COMMAND = (sys.executable, "-m", "tests.scripted")
POOL = ("scripted:a", "scripted:b", "scripted:c")
MODELS = {"pool": POOL, "experts": 2, "verdict": "scripted:judge"}
FLAGS = [*(f"--pool={model}" for model in POOL), "--experts=2", "--verdict=scripted:judge"]

_batches = count(1)


def text_of(request):
    return "\n".join(part for message in request.chat for part in message.parts if isinstance(part, str))


def scripted_answer(name, text):
    """`-` is an empty reply, `...` one cut off mid-thought and `!` a failure; `_` is a space."""
    script = re.search(rf"\[[^\]]*\b{name}=([^ \]]*)", text)
    question = re.search(r"[^\n:]*\?", text)
    unscripted = zlib.crc32(f"{name} {question[0].strip() if question else text}".encode()) // 7 % 3
    return script[1].replace("_", " ") if script else str(unscripted)


class ScriptedBackend(Backend):
    weight_bytes = 1000

    def identity(self):
        return {"max_pixels": self.options.max_pixels}

    def check(self, kinds):
        pass

    def wait_for_turn(self):
        room = int(os.environ.get("SCRIPTED_ROOM", 100))
        self.resources.device_manager.claim(
            "scripted", lambda: int((room + 0.5) * self.weight_bytes / WEIGHT_SHARE)
        )

    def run(self, requests):
        self.resources.device_manager.admit(self)
        size = self.resources.settings.batch_size
        for start in range(0, len(requests), size):
            batch = requests[start : start + size]
            for request in batch:
                self._log("call", kind=type(request).__name__, key=key_of(request), text=text_of(request))
            if str(next(_batches)) == os.environ.get("SCRIPTED_STALL"):
                self._log("stall")
                time.sleep(600)
            yield [(request, self._checked(request)) for request in batch]

    def respond(self, request):
        """Tests may replace this."""
        text = text_of(request)
        answer = scripted_answer(self.model.partition(":")[2], text)
        if answer == "!":
            return RowError(f"{self.model} failed")
        if isinstance(request, Score):
            return Likelihood(0.25 if answer == request.text else 1 + len(request.text) / 8, input_tokens=100)
        if answer == "...":
            return Reply("<think>maybe 12, or", truncated=True, input_tokens=100, output_tokens=5)
        reply = f"I read the chart.\n\\boxed{{{answer}}}" if "\\boxed" in text else f"{answer}."
        return Reply("" if answer == "-" else reply, input_tokens=100, output_tokens=5)

    def move_in(self):
        self.resources.stats.model_loads += 1
        self._log("load")

    def move_out(self, may_return):
        self._log("unload")

    def make_room(self):
        pass

    def _checked(self, request):
        try:
            for image in request.images():
                image.load()
        except RowError as error:
            return error
        return self.respond(request)

    def _log(self, event, **facts):
        if path := os.environ.get("SCRIPTED_LOG"):
            with open(path, "a") as log:  # noqa: PTH123
                log.write(
                    json.dumps({"event": event, "model": self.model, "pid": os.getpid(), **facts}) + "\n"
                )


def capped(memory=None, file_size=None):
    """A `preexec_fn` that sets limits in bytes."""

    def limit():
        for kind, most in ((resource.RLIMIT_AS, memory), (resource.RLIMIT_FSIZE, file_size)):
            if most is not None:
                resource.setrlimit(kind, (most, most))

    return limit


@contextmanager
def started(*arguments, variables=(), **options):
    """The command in the background, with pipes. It does not outlive the block."""
    defaults = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | {
        "encoding": "utf-8",
        "env": os.environ | dict(variables),
        # A test run that is itself in the background ignores SIGINT, and its children would too.
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, **defaults | options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def stalled(*arguments, batch=1):
    """The command, once it holds the device and is stuck in that batch."""
    log = Path(os.environ["SCRIPTED_LOG"])
    with started(*arguments, variables={"SCRIPTED_STALL": str(batch)}) as process:
        while not (log.exists() and '"event": "stall"' in log.read_text()):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        yield process


def _die_at(point):
    steps = count(1)

    def watch(frame, event, function):
        is_step = event == "c_call" and function.__name__ in ("write", "execute", "mkdir", "fsync", "replace")
        if is_step and next(steps) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)


SCHEMES["scripted"] = ScriptedBackend


def main():
    from specvlm_cli.cli import app

    if "SCRIPTED_KILL" in os.environ:
        _die_at(int(os.environ["SCRIPTED_KILL"]))
    app.main()


if __name__ == "__main__":
    main()
