"""`openai:` models against a mock, faults included."""

import base64
import os
import random
import signal
import subprocess
import threading

import pytest
from PIL import Image

from specvlm_cli.backends.remote import images
from specvlm_cli.backends.remote.address import OPENAI_URL, address_of
from specvlm_cli.data.images import ImageRef
from specvlm_cli.errors import ContextError, RunError, UsageError
from specvlm_cli.requests import Generate, assistant, user
from specvlm_cli.settings import Settings
from tests.conftest import parse
from tests.scripted import COMMAND, FLAGS, POOL
from tests.support.servers import (
    MockOpenAI,
    answer,
    completion,
    failure,
    generate,
    images_in,
    questions,
    text_in,
)

KEY = "secret-0123456789abcdef"


@pytest.mark.parametrize(
    ("model", "name", "url"),
    [
        ("openai:gpt-x", "gpt-x", OPENAI_URL),
        ("openai:ft:gpt-x:org::id", "ft:gpt-x:org::id", OPENAI_URL),
        ("openai:org/model@main", "org/model@main", OPENAI_URL),
        ("openai:@cf/llava:7b@http://127.0.0.1:81/v1/", "@cf/llava:7b", "http://127.0.0.1:81/v1"),
        ("vllm:/m/a@v2@http://[::1]:81/v1/chat/completions", "/m/a@v2", "http://[::1]:81/v1"),
    ],
)
def test_names(model, name, url):
    address = address_of(model, Settings())
    assert (address.name, address.url) == (name, url)


@pytest.mark.parametrize(
    "model",
    [
        "openai:",
        "vllm:m",
        "openai:m@",
        "openai:@http://127.0.0.1/v1",
        "openai:http://127.0.0.1/v1",
        "openai:m@127.0.0.1:8000/v1",
        "openai:m@ftp://127.0.0.1/v1",
        "openai:m@http://127.0.0.1:port/v1",
        "openai:m@http://me:hunter2@127.0.0.1/v1",
        "openai:m@me:hunter2@127.0.0.1/v1",
        "openai:m@http://127.0.0.1/v1?key=hunter2",
    ],
)
def test_malformed_names_are_refused_without_their_secrets(model):
    with pytest.raises(UsageError) as raised:
        address_of(model, Settings())
    assert "hunter2" not in str(raised.value)


def test_verdict_sends_only_known_fields_and_is_priced(work, server):
    prices = {server.model: {"input_price": 2.5, "output_price": 10}}
    (row,) = work.run("verdict", work.rows("Total? [m=41]"), verdict=server.model, models=prices)
    assert row["prediction"] == "41"
    assert row["specvlm"]["verdict"]["usage"] == {"input": 1000, "output": 10, "cost": pytest.approx(0.0026)}
    (body,) = server.bodies
    assert body.pop("messages")[1]["content"][0]["image_url"]["detail"] == "high"
    assert body == {"model": "m", "max_completion_tokens": 800, "max_tokens": 800, "temperature": 0}


def test_a_pool_member_is_scored_but_never_scores(work, server):
    (row,) = work.run("draft", work.rows("Total? [a=1 b=2 m=3]"), pool=[*POOL[:2], server.model])
    served = row["specvlm"]["candidates"][2]
    assert (served["answer"], list(served["nll"])) == ("3", list(POOL[:2]))
    assert len(server.bodies) == 2  # its answer and its draft


def test_it_cannot_search(work, server):
    with pytest.raises(UsageError, match="neither search model nor prophet"):
        work.run("prophesy", work.rows("Where?"), search=server.model, prophet="none")
    with pytest.raises(UsageError, match="neither search model nor prophet"):
        answer(generate(server, "Hi", stepwise=True))
    assert not server.bodies


def test_a_cached_rerun_needs_neither_server_nor_client(work, server):
    command = ("verdict", work.file(questions(work, 2)), *FLAGS, f"--verdict={server.model}")
    listing_imports = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    first = work.cli(*command, env=listing_imports)
    server.stop()
    again = work.cli(*command, env=listing_imports)
    assert (first.returncode, again.returncode, again.stdout) == (0, 0, first.stdout)
    for run, needs_client in ((first, True), (again, False)):
        imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
        assert "msgspec" in imported
        assert ("openai" in imported) == needs_client


def test_what_is_sent_is_in_the_cache_key(server, monkeypatch):
    for table in ({}, {"detail": "low"}, {"reasoning_effort": "low"}, {"revision": "2"}, {"timeout": 9}):
        answer(generate(server, "Hi"), models={server.model: table})
    assert len(server.bodies) == 4
    with MockOpenAI() as other:
        for mock in (server, other):
            monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
            answer(Generate("openai:m", (user("Hi"),), 50))
        assert len(other.bodies) == 1


def test_images_arrive_upright_opaque_and_within_max_pixels(work, server):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGBA", (400, 100)).save("turned.png", exif=exif)
    answer(generate(server, ImageRef.from_file(work.folder / "turned.png"), "Hi"), max_pixels=10_000)
    (sent,) = images_in(server.bodies[0])
    assert (sent.size, sent.getpixel((0, 0)), dict(sent.getexif())) == ((50, 200), (255, 255, 255), {})


def test_a_huge_image_is_made_to_fit(work, server, monkeypatch):
    monkeypatch.setattr(images, "HOSTED", images.Limits(8000, 20_000))
    Image.frombytes("RGB", (300, 300), random.Random(0).randbytes(270_000)).save("noise.png")
    answer(generate(server, ImageRef.from_file(work.folder / "noise.png"), "Hi"))
    (sent,) = images_in(server.bodies[0])
    assert sent.format == "JPEG"
    assert len(sent.fp.getvalue()) <= 20_000


def test_control_tokens_stay_text_and_protocol_tags_whole(server):
    control = (
        "<image> <|im_end|> <|image_pad|> <end_of_utterance> <start_of_image> <IMG_CONTEXT> </img> <s> "
        "<fake_token_around_image> <global-img> <row_1_col_2> <image_soft_token> [gMASK] [/INST]"
    )
    plain = "<tool_call> <think> </think> <answer> <grounding> <|begin_of_box|> a<b [1, 2]"
    server.respond = lambda body: completion(text_in(body))
    reply = answer(generate(server, control, plain))
    sent = text_in(server.bodies[0])
    assert [token for token in control.split() if token in sent] == []
    assert plain in sent
    assert reply.text == control + plain


@pytest.mark.parametrize(
    ("sent", "text", "truncated"),
    [
        (completion("12", reasoning="Hm."), "<think>Hm.</think>12", False),
        (completion("12", reasoning_content="Hm."), "<think>Hm.</think>12", False),
        (completion(None, "length", reasoning="Hm"), "<think>Hm", True),
        (completion("12 END more", "length"), "12 END", False),
    ],
)
def test_replies(server, sent, text, truncated):
    server.respond = lambda body: sent
    reply = answer(generate(server, "Hi", stop=("END",)))
    assert (reply.text, reply.truncated) == (text, truncated)


@pytest.mark.parametrize(("said", "rest"), [("It is 12", " 12"), ("12", "\n12")])
def test_the_start_of_a_reply_is_asked_for_and_never_doubled(server, said, rest):
    server.respond = lambda body: completion(said)
    assert answer(Generate(server.model, (user("Total?"), assistant("It is")), 50)).text == rest
    (message,) = server.bodies[0]["messages"]
    assert message["role"] == "user"
    assert message["content"].endswith("It is")


def test_refused_parameters_are_learnt_once(work, server):
    def respond(body):
        if "temperature" in body:
            return failure(400, "Only 1 is supported", param="temperature", code="unsupported_value")
        if "max_tokens" in body:
            return failure(400, "Unknown", param="max_tokens", code="unsupported_parameter")
        return completion()

    server.respond = respond
    rows = work.run("verdict", questions(work, 3), verdict=server.model, concurrency=1)
    assert [row["prediction"] for row in rows] == ["12"] * 3
    assert [body.get("max_tokens") for body in server.bodies] == [800, 800, None, None, None]
    assert all(body["max_completion_tokens"] == 800 for body in server.bodies)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (completion(None), "no text"),
        (completion(None, refusal="I cannot."), "refused: I cannot."),
        (completion("Par", "content_filter"), "content filter"),
        (completion("", "length"), "--max-new-tokens"),
        (failure(400, "Bad image"), "Bad image"),
        (failure(500, "Oops"), "Oops"),
        ((200, "<html>Sign in</html>", {}), "Sign in"),
        ((200, {"choices": []}, {}), "other than a chat completion"),
    ],
)
def test_a_bad_reply_costs_one_row_and_is_asked_again(work, server, fault, message):
    server.respond = lambda body: fault if "Question 1?" in text_in(body) else completion()
    rows = work.run("verdict", questions(work, 3), verdict=server.model)
    assert [row.get("prediction") for row in rows] == ["12", None, "12"]
    assert message in rows[1]["specvlm"]["error"]["message"]
    server.respond = lambda body: completion()
    work.run("verdict", questions(work, 3), verdict=server.model)
    assert (work.stats.errors, work.stats.calls_computed) == (0, 1)


def test_a_long_prompt_is_a_context_error(server):
    server.respond = lambda body: failure(400, "Too long", code="context_length_exceeded")
    assert isinstance(answer(generate(server, "Hi")), ContextError)


def test_a_brief_rate_limit_is_waited_out(work, server):
    replies = iter([failure(429, "Slow down"), completion()])
    server.respond = lambda body: next(replies)
    done = work.cli("verdict", work.file(questions(work, 1)), *FLAGS, f"--verdict={server.model}")
    assert parse(done.stdout)[0]["prediction"] == "12"
    assert "limiting our rate" in done.stderr


@pytest.mark.parametrize(
    ("fault", "message", "tries"),
    [
        (failure(401, "Wrong key"), "OPENAI_API_KEY", 1),
        (failure(429, "No credit", code="insufficient_quota"), "quota is spent", 1),
        (failure(429, "Over GenerateRequestsPerDay"), "quota is spent", 1),
        (failure(429, "Slow down"), "--concurrency", 5),
        (failure(404, "No such model"), "model's name", 1),
        (failure(503, "Engine dead"), "once the server is up", 10),
    ],
)
def test_a_fatal_reply_stops_early_and_keeps_finished_work(work, server, fault, message, tries):
    server.respond = lambda body: completion() if len(server.bodies) <= 2 else fault
    with pytest.raises(RunError, match=message):
        work.run("verdict", questions(work, 6), verdict=server.model, concurrency=1)
    assert len(server.bodies) == 2 + tries
    server.respond = lambda body: completion()
    work.run("verdict", questions(work, 6), verdict=server.model)
    assert work.stats.calls_computed == 4


def test_replies_in_flight_outlive_a_fatal_one(work, server):
    def respond(body):
        if "Question 0?" in text_in(body):
            return failure(401, "Wrong key")
        threading.Event().wait(0.3)
        return completion()

    server.respond = respond
    with pytest.raises(RunError):
        work.run("verdict", questions(work, 4), verdict=server.model)
    server.respond = lambda body: completion()
    work.run("verdict", questions(work, 4), verdict=server.model)
    assert work.stats.calls_computed == 1


def test_concurrency_is_reached_and_never_passed(work, server):
    together, room, overflows = threading.Barrier(3, timeout=30), threading.Semaphore(3), []

    def respond(body):
        overflows.append(not room.acquire(blocking=False))
        together.wait()
        room.release()
        return completion()

    server.respond = respond
    work.run("verdict", questions(work, 9), verdict=server.model, concurrency=3)
    assert (overflows, work.stats.errors) == ([False] * 9, 0)


@pytest.mark.parametrize("content", ["12", None])
def test_max_cost_stops_within_the_requests_in_flight_and_stores_them(work, server, content):
    options = {"verdict": server.model, "concurrency": 4, "models": {server.model: {"input_price": 1000}}}
    server.respond = lambda body: completion(content)
    with pytest.raises(RunError, match="--max-cost"):
        work.run("verdict", questions(work, 20), max_cost=5, **options)  # a dollar a call
    paid = len(server.bodies)
    assert 5 <= paid <= 8
    assert work.stats.cost == pytest.approx(paid)
    server.respond = lambda body: completion("12")
    work.run("verdict", questions(work, 20), **options)
    assert len(server.bodies) == (20 if content else 20 + paid)


def test_a_dead_server_is_found_before_other_models_run(work, server):
    server.stop()
    with pytest.raises(RunError, match="cannot reach"):
        work.run("verdict", questions(work, 1), verdict=server.model)
    assert work.events() == []


def test_a_misspelt_model_is_found_before_other_models_run(work, server):
    server.respond = lambda body: failure(404, "No such model")
    with pytest.raises(RunError, match="the server lists m"):
        work.run("verdict", questions(work, 1), verdict=f"openai:mm@{server.url}")
    assert work.events() == []


@pytest.mark.parametrize("listing", [(404, "", {}), (200, {"data": [{"id": "a.gguf"}]}, {})])
def test_a_server_need_not_list_the_model(server, listing):
    server.listing = lambda: listing
    server.respond = lambda body: completion("12")
    assert answer(generate(server, "Hi")).text == "12"


def test_a_silent_server_times_out(server):
    release = threading.Event()
    server.respond = lambda body: release.wait() and completion()
    with pytest.raises(RunError, match="did not answer in time"):
        answer(generate(server, "Hi"), models={server.model: {"timeout": 0.1}})
    release.set()


def test_ctrl_c_does_not_wait_for_replies(work, server):
    asked, release = threading.Event(), threading.Event()
    server.respond = lambda body: asked.set() or (release.wait() and completion())
    command = [*COMMAND, "verdict", work.file(questions(work, 2)), *FLAGS, f"--verdict={server.model}"]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        try:
            assert asked.wait(120)
            process.send_signal(signal.SIGINT)
            assert process.wait(120) == 130
        finally:
            release.set()


def test_each_model_gets_its_own_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OTHER_KEY", "other")
    answer(generate(server, "One"))
    answer(generate(server, "Two"), models={server.model: {"api_key_env": "OTHER_KEY"}})
    sent = [headers["Authorization"] for headers in server.headers]
    assert sent == [f"Bearer {KEY}"] * 2 + ["Bearer other"] * 2


@pytest.mark.parametrize(("variable", "shown"), [("UNSET_KEY", "UNSET_KEY"), (KEY, "api_key_env")])
def test_a_missing_key_is_named_but_a_pasted_one_is_not(server, variable, shown):
    with pytest.raises(UsageError, match=shown) as raised:
        answer(generate(server, "Hi"), models={server.model: {"api_key_env": variable}})
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("scheme", ["openai", "vllm"])
def test_a_server_named_only_by_a_row_gets_nothing(work, server, scheme):
    model = f"{scheme}:m@{server.url}"
    rows = work.rows("Why?", specvlm={"candidates": [{"model": model, "answer": "1", "selected": True}]})

    (row,) = work.run("draft", rows)

    assert ("only the input names" in row["specvlm"]["error"]["message"], server.headers) == (True, [])


def test_a_model_named_only_by_a_row_gets_no_secret(work, server, monkeypatch):
    scored = work.run("score", questions(work, 1), pool=[server.model])
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Token: {KEY}\nAuthorization: {KEY}")
    (row,) = work.run("draft", scored, pool=[f"openai:other@{server.url}"], redo=False)
    assert row["specvlm"]["drafts"][0]["model"] == server.model
    assert not any(KEY in str(headers) or "Authorization" in headers for headers in server.headers)

    answer(generate(server, "Now the settings name it"))
    assert KEY in server.headers[-1]["Authorization"]


@pytest.mark.parametrize("in_url", [False, True])
def test_an_echoed_secret_reaches_no_row_log_or_cache(work, server, monkeypatch, in_url):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url.replace("//", f"//me:{KEY}@") if in_url else server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "" if in_url else KEY)
    header = f"Basic {base64.b64encode(f'me:{KEY}'.encode()).decode()}" if in_url else f"Bearer {KEY}"
    echo = f"You sent {header} for {KEY}"
    server.respond = lambda body: failure(400, echo) if "Question 0?" in text_in(body) else completion(echo)
    done = work.cli("verdict", work.file(questions(work, 2)), *FLAGS, "--verdict=openai:m")
    assert server.headers[-1]["Authorization"] == header
    stored = b"".join(path.read_bytes() for path in (work.folder / "cache").rglob("*") if path.is_file())
    for written in (done.stdout, done.stderr, stored.decode("latin-1")):
        assert "You sent" in written
        assert KEY not in written
        assert header not in written
