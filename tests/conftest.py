import gc
import io
import json
import os
import random
import shutil
import subprocess
import tempfile
from functools import cache, lru_cache
from itertools import cycle
from pathlib import Path

import pytest
from PIL import Image

from specvlm_cli.data.images import ImageRef
from specvlm_cli.data.sources.reading import tasks_of
from specvlm_cli.jobs.inputs import Input
from specvlm_cli.jobs.job import Job
from specvlm_cli.jobs.run import Run
from specvlm_cli.settings.loading import load_settings
from tests import scripted
from tests.support.forks import build_commands_once, fork_server
from tests.support.servers import MockOpenAI

ROOT = Path(__file__).parent.parent
QUIET = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Skip the tests that start the command.")


def pytest_configure():
    gc.set_threshold(100_000)  # as the command does
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # likewise
    build_commands_once()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working folder, cache, device lock and call log."""
    for name in [name for name in os.environ if name.startswith(("SPECVLM_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPECVLM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SPECVLM_RERANKER", "none")  # or finding a page would fetch and load one
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "user-data"))
    monkeypatch.setenv("SCRIPTED_LOG", str(tmp_path / "calls.log"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """The engine collects garbage whenever a model leaves, and would scan all that the tests import."""
    gc.collect()
    gc.freeze()


@lru_cache(maxsize=8)
def noise_picture(size, seed, format):
    noise, file = random.Random(seed).randbytes(8 * 8 * 3), io.BytesIO()
    Image.frombytes("RGB", (8, 8), noise).resize(size).save(file, format, compress_level=0)
    return file.getvalue()


class Workspace:
    """Makes input files, and runs the product on them in this process or as the command."""

    def __init__(self, folder, forks):
        self.folder = folder
        self.forks = forks
        self.stats = None

    def image(self, name="chart.png", size=(64, 48), seed=0):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(noise_picture(tuple(size), seed, Image.registered_extensions()[path.suffix.lower()]))
        return path

    def rows(self, *questions, **fields):
        image = str(self.image())
        return [{"image": image, "question": question, **fields} for question in questions]

    def file(self, rows, name="questions.jsonl"):
        path = self.folder / name
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def run(self, command, rows, **options):
        """With no models named, the scripted ones are used."""
        named = options.keys() & {"preset", "pool", "search", "model"}
        settings = load_settings(**(options if named else scripted.MODELS | options))
        run = Run([Job.of_command(command, Input(tasks_of(rows, settings)), settings)], settings)
        try:
            return [task.row for task in run.rows()]
        finally:
            self.stats = run.stats

    def cli(self, *arguments, command=None, **options):
        """It is forked, unless the test has a command of its own or sets up the interpreter."""
        if not self.forks:
            pytest.skip("it starts the command")
        added = options.get("env", {}).keys() - os.environ.keys()
        if "preexec_fn" in options or any(name.startswith("PYTHON") for name in added):
            command = command or scripted.COMMAND
        options = {"input": "", "capture_output": True, "encoding": "utf-8", "timeout": 400} | options
        return subprocess.run([*(command or next(self.forks)), *map(str, arguments)], **options)

    def events(self, kind=None):
        """What the scripted backend did since the last look."""
        log = self.folder / "calls.log"
        events = parse(log.read_text()) if log.exists() else []
        log.unlink(missing_ok=True)
        return [event for event in events if kind in (None, event["event"])]


def parse(jsonl):
    return [json.loads(line) for line in jsonl.split("\n") if line]


@pytest.fixture(scope="session")
def forks(request):
    """Two servers take turns, so that a run and its rerun order their sets differently, as real ones do."""
    if request.config.getoption("--quick"):
        yield None
        return
    with fork_server() as first, fork_server() as second:
        yield cycle((first, second))


@pytest.fixture
def work(tmp_path, forks):
    return Workspace(tmp_path, forks)


@pytest.fixture
def server():
    with MockOpenAI() as mock:
        yield mock


@pytest.fixture(scope="module")
def browser():
    """It starts before a test's own TMPDIR is set, which would make the path of its socket too long."""
    from playwright.sync_api import sync_playwright

    # The full browser takes three times as long.
    chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """checkpoint(family, seed) is the folder of a small random model."""

    @cache
    def build(family, seed=0):
        from tests.support import checkpoints

        return str(checkpoints.build(family, tmp_path_factory.mktemp(family), seed))

    return build


@pytest.fixture
def qwen(checkpoint):
    return checkpoint("qwen2_5_vl")


@pytest.fixture
def image(work):
    return ImageRef.from_file(work.image(size=(140, 112)))


@pytest.fixture
def images(work):
    sizes = ((200, 120), (90, 260), (460, 460))
    return [ImageRef.from_file(work.image(f"{seed}.png", size, seed)) for seed, size in enumerate(sizes)]


@pytest.fixture
def search(work, monkeypatch):
    """search(protocol, script) runs `prophesy` on one image, and gives the row's `search` record."""

    def run(protocol, script, size=(2000, 1000), **options):
        monkeypatch.setattr(scripted.ScriptedBackend, "respond", lambda _, request: script(request))
        prophet = "scripted:prophet" if script.checks or script.answer else "none"
        models = {"search": "scripted:search", "prophet": prophet, "protocol": protocol}
        rows = [{"image": str(work.image(size=size)), "question": "What colour?"}]
        (row,) = work.run("prophesy", rows, **models | options)
        return row["specvlm"]["search"]

    return run
