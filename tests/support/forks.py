"""Starts the command by forking a process that has done its imports, which are most of a short run's time.

The program `fork_client.py` stands in for `python -m tests.scripted`. It hands over its arguments, working
folder, variables and streams, and ends as the fork does. A test that needs more, such as signals, limits,
a locale or a list of imports, must start a new interpreter.
"""

import gc
import marshal
import os
import socket
import socketserver
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path

import typer.testing

from specvlm_cli.answers.values import languages
from specvlm_cli.cli.app import app
from tests import scripted

CLIENT = Path(__file__).with_name("fork_client.py")
# None of these reads a variable as it is imported. torch and the Hub's client do.
PRELOADED = (
    "specvlm_cli.data.images.pixels",
    "specvlm_cli.evaluation.calibration.fitting",
    "specvlm_cli.jobs.run",
    "specvlm_cli.review.report",
    "jinja2",
    "openpyxl",
    "rich.table",
    "typer._adapters",
    "xlsxwriter",
)


@contextmanager
def fork_server():
    """Gives the client's command. Only this user can reach the server."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        address = f"{folder}/socket"
        listener.bind(address)
        listener.listen()
        with subprocess.Popen(
            [sys.executable, "-m", __name__], stdin=listener, cwd=CLIENT.parents[2]
        ) as server:
            try:
                yield sys.executable, "-I", "-S", str(CLIENT), address
            finally:
                server.kill()


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    def finish_request(self, client, _address):
        _, streams, *_ = socket.recv_fds(client, 1, 3)
        with client.makefile("rb") as request:
            arguments, folder, variables = marshal.load(request)
        if not (pid := os.fork()):
            client.close()
            _become_command(streams, arguments, folder, variables)
        client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _become_command(streams, arguments, folder, variables):
    try:
        for number, (name, stream) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
            os.dup2(stream, number)
            os.close(stream)
            buffering = 1 if name == "stderr" else -1
            setattr(sys, name, os.fdopen(number, "w" if number else "r", buffering, closefd=False))
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables)
        tempfile.tempdir = None
        sys.argv[1:] = arguments
        scripted.main()
    finally:  # the command leaves by itself unless it crashes
        traceback.print_exc()
        os._exit(1)


def build_commands_once():
    """typer would build all of them anew for each run, which takes as long as a short one."""
    typer.main.get_command = typer.testing._get_command = cache(typer.main.get_command)
    typer.main.get_command(app)


def _warm_up():
    gc.disable()
    for module in PRELOADED:
        import_module(module)
    build_commands_once()
    for words in (languages.months, languages.weekdays, languages.scales, languages.currencies):
        words()
    assert not sys.modules.keys() & {"torch", "huggingface_hub"}
    gc.freeze()
    gc.enable()


if __name__ == "__main__":
    _warm_up()
    server = _Server("", None, bind_and_activate=False)
    server.socket = socket.socket(fileno=os.dup(0))
    server.serve_forever()
