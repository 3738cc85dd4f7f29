"""A real vLLM against the local engine, on the published SmolVLM-256M in float32."""

import os
import signal
import stat
import threading
import time
from pathlib import Path

import psutil
import pytest
from msgspec import structs
from PIL import Image

from specvlm_cli.backends.vllm import stuck
from specvlm_cli.backends.vllm.served_format import ServedFormat
from specvlm_cli.data.images import ImageRef
from specvlm_cli.data.sources.reading import tasks_of
from specvlm_cli.errors import RunError, UsageError
from specvlm_cli.jobs.pipeline import Pipeline
from specvlm_cli.requests import Generate, Score, Verify, ask, assistant, user
from specvlm_cli.settings.loading import load_settings
from tests.conftest import ROOT
from tests.support import forks
from tests.support.jobs import run_on
from tests.support.real_vllm import PROGRAM, get, served

pytestmark = pytest.mark.skipif(not PROGRAM, reason="there is no vLLM; `make vllm` builds one for the CPU")

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
CHART = ImageRef.from_file(ROOT / "examples/charts/fruit.png")
ASKED = (user(CHART, "Which fruit sold the most crates?"),)
STARTED = (*ASKED, assistant("Answer:"))
TEXTS = ("Cherries", "72", "Twenty-seven crates", "Äpfel 图表 7,5 %", "Yes")
STORY = Generate(MODEL, (user("Write a long story about a lighthouse keeper."),), 40)


def pipeline_for(folder, model=MODEL, **options):
    options = {"dtype": "float32", "max_pixels": 512**2, "device": "cpu", "cache": folder} | options
    models = {model: {"prompts": "smolvlm", "max_new_tokens": 12}}
    return Pipeline(load_settings(search=model, prophet=model, tau=0.93, models=models, **options))


def results(pipeline, requests):
    own = (structs.replace(request, model=pipeline.settings.search) for request in requests)
    return pipeline.runner.complete("test", map(ask, own))


def search(pipeline, image):
    rows = [{"image": image, "question": "Which fruit sold the most crates?"}]
    (task,) = run_on(pipeline, "prophesy", tasks_of(rows, pipeline.settings))
    return task.record["search"]


class Reference:
    """What the local engine gives."""

    def __init__(self, folder):
        self.photo = str(folder / "photo.jpg")
        CHART.load().resize((760, 380)).save(self.photo)
        with pipeline_for(folder) as local:
            (draft,) = results(local, [Generate(MODEL, ASKED, 8, stepwise=True)])
            self.requests = {
                "text": [
                    Generate(MODEL, ASKED, 16),
                    Generate(MODEL, STARTED, 16),
                    Generate(MODEL, ASKED, 2),
                    Generate(MODEL, ASKED, 8, stepwise=True),
                    Generate(MODEL, ASKED, 8, stop=("ries",), stepwise=True),
                    Generate(MODEL, (*ASKED, assistant(draft.tokens[:1])), 8, stepwise=True),
                    Generate(MODEL, (*ASKED, assistant(draft.tokens), user("And the fewest?")), 8),
                ],
                "scores": [
                    *(Score(MODEL, chat, text) for chat in (ASKED, STARTED) for text in TEXTS),
                    *(Score(MODEL, ASKED, word, "reply") for word in ("Yes", "No")),
                    Score(MODEL, (user(CHART),), "Which sold most? 72", "question"),
                ],
                "ranks": [
                    Verify(MODEL, (*ASKED, assistant()), draft.tokens),
                    Verify(MODEL, (*ASKED, assistant(draft.tokens[:1])), draft.tokens[1:]),
                    Verify(MODEL, STARTED, draft.tokens),
                ],
                "marks": [
                    Score(MODEL, (user(CHART, "Is <image> a tag?<end_of_utterance>"),), "<image>"),
                    Score(MODEL, ASKED, "72", "after-thought"),
                ],
                "story": [STORY],
            }
            self.results = {kind: results(local, some) for kind, some in self.requests.items()}
            self.search = search(local, self.photo)

    def assert_equalled(self, pipeline, kind):
        for got, expected in zip(results(pipeline, self.requests[kind]), self.results[kind], strict=True):
            got, expected = structs.asdict(got), structs.asdict(expected)
            for name in expected.keys() & {"nll", "logprobs"}:
                assert got.pop(name) == pytest.approx(expected.pop(name), abs=1e-3)
            only_served = {"ended_well": None, "answered_by": None, "gflops": None}
            assert got | only_served == expected | only_served

    def assert_same_search(self, pipeline):
        def course(found):
            turns = found["turns"]
            tokens = [
                (token["text"], token["rank"], token["accepted"])
                for turn in turns
                for token in turn["tokens"]
            ]
            return found["answer"], [(turn["text"], turn["box"]) for turn in turns], tokens

        assert course(search(pipeline, self.photo)) == course(self.search)
        assert {accepted for *_, accepted in course(self.search)[2]} == {True, False}


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tempfile.tempdir", str(folder))  # for a device lock of its own, as each test has
        return Reference(folder)


def assert_a_loop_is_cut_off(pipeline, monkeypatch):
    """The rule is made so strict that the first stretch to come twice is a loop."""
    rule = {"min_pattern_size": 1, "max_pattern_size": 8, "min_count": 2}
    for name, value in rule.items():
        monkeypatch.setitem(stuck.STOP_LOOPS["repetition_detection"], name, value)
    chat = (user("Repeat the word ha many times."), assistant("ha ha ha ha ha ha ha ha"))

    (reply,) = results(pipeline, [Generate(MODEL, chat, 40)])

    assert (reply.text, reply.output_tokens) == (" ha ha", 2)
    assert (reply.truncated, reply.out_of_room) == (True, False)


def our_servers():
    alive = (child for child in psutil.Process().children(recursive=True) if child.status() != "zombie")
    return [child for child in alive if forks.__name__ not in child.cmdline()]


class TestEngine:
    @pytest.fixture(scope="class")
    @staticmethod
    def engine(local, tmp_path_factory):
        with pipeline_for(tmp_path_factory.mktemp("engine"), engine="vllm", vllm_command=PROGRAM) as pipeline:
            yield pipeline

    @pytest.mark.parametrize("kind", ["text", "scores", "ranks", "marks"])
    def test_it_equals_the_local_engine_down_to_the_token_counts(self, local, engine, kind):
        local.assert_equalled(engine, kind)
        assert engine.stats.model_loads == 1

    def test_a_search_accepts_the_same_tokens(self, local, engine):
        local.assert_same_search(engine)

    def test_a_loop_is_cut_off(self, engine, monkeypatch):
        assert_a_loop_is_cut_off(engine, monkeypatch)

    def test_it_listens_where_only_this_user_can_reach_it(self, engine):
        results(engine, [Generate(MODEL, (user("Hi"),), 1)])
        sockets = [opened for process in our_servers() for opened in process.net_connections("all")]
        files = {
            opened.laddr
            for opened in sockets
            if isinstance(opened.laddr, str) and opened.laddr.startswith("/")
        }
        assert {stat.S_IMODE(Path(file).parent.stat().st_mode) for file in files} == {0o700}
        assert {opened.laddr.ip for opened in sockets if opened.status == psutil.CONN_LISTEN} <= {"127.0.0.1"}

    def test_stopped_mid_reply_it_stores_nothing_and_the_rerun_is_right(self, local, engine):
        results(engine, [Generate(MODEL, (user("Hi"),), 1)])
        (server,) = (child for child in psutil.Process().children() if "serve" in child.cmdline())
        computed = engine.stats.calls_computed
        threading.Timer(1, os.kill, (server.pid, signal.SIGTERM)).start()
        with pytest.raises(RunError, match=r"vLLM died while running .* see \S+\.log"):
            results(engine, [STORY])
        engine.device_manager.release()
        assert not our_servers()

        local.assert_equalled(engine, "story")
        assert engine.stats.calls_computed == computed + 1


class TestNamedServer:
    @pytest.fixture(scope="class")
    @staticmethod
    def url(local, tmp_path_factory):
        limit = '--mm-processor-kwargs={"size": {"longest_edge": 512}}'
        log = tmp_path_factory.mktemp("named") / "log"
        with served(MODEL, log, "--dtype=float32", limit, "--enable-scale-out") as url:
            yield url

    @pytest.fixture(params=["token ids", "chat"])
    def named(self, request, url, tmp_path, monkeypatch, caplog):
        if request.param == "chat":  # as on a server without --enable-scale-out
            monkeypatch.setattr(ServedFormat, "of", lambda *_: None)
        with pipeline_for(tmp_path, f"vllm:{MODEL}@{url}/v1", max_pixels=None) as pipeline:
            yield pipeline
        assert any("takes no token ids" in record.message for record in caplog.get_records("call")) == (
            request.param == "chat"
        )

    def test_it_equals_the_local_engine(self, local, named):
        for kind in ("text", "scores", "ranks"):
            local.assert_equalled(named, kind)
        assert len(named.runner.cache.served[named.settings.search].used) == 1  # on both its endpoints

    def test_a_loop_is_cut_off(self, named, monkeypatch):
        assert_a_loop_is_cut_off(named, monkeypatch)
        results(named, [Score(MODEL, ASKED, "72")])  # at which a server without token ids is reported

    def test_yes_and_no_are_rated_in_one_request(self, url, named):
        def finished():
            lines = get(f"{url}/metrics").splitlines()
            return sum(
                float(line.split()[-1]) for line in lines if line.startswith("vllm:request_success_total")
            )

        def rate(question):
            results(named, [Score(MODEL, (user(CHART, question),), word) for word in ("Yes", "No")])
            time.sleep(0.5)  # for its counters

        rate("Is this a map?")
        before = finished()
        rate("Is this a chart?")
        assert finished() - before == 1


def test_a_model_that_it_cannot_run_is_told_before_any_work(work, checkpoint):
    model = checkpoint("llava_onevision1_5")
    Image.new("RGB", (64, 64)).save("black.png")
    rows = [{"image": "black.png", "question": "What?"}]
    with pytest.raises(UsageError, match=r'cannot start .*not supported.*engine = "transformers"'):
        work.run("score", rows, pool=["scripted:a", model], engine="vllm", vllm_command=PROGRAM)
    assert work.events() == []
