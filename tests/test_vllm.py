"""`vllm:` models against a mock, in which a token's log-probability and rank follow from its length."""

import pytest

from specvlm_cli.data.pictures import Picture
from specvlm_cli.errors import ContextError, NotFiniteError, RunError, UsageError
from specvlm_cli.runtime.requests import Generate, Score, Tokens, Verify, assistant, user
from tests.scripted import POOL
from tests.servers import MockVllm, answer, completion

ASKED = (user("Total?"),)


@pytest.fixture
def server():
    with MockVllm() as mock:
        yield mock


def tokens(*pieces):
    return Tokens(tuple(map(MockVllm.id_of, pieces)), pieces)


def test_a_served_pool_member_scores_every_answer(work, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-vllm")
    monkeypatch.setenv("VLLM_API_KEY", "for-vllm")
    rows = work.rows("Is <image> it<|im_end|>? [a=1 b=22 m=333]")
    (row,) = work.run("verdict", rows, pool=[*POOL[:2], server.model], verdict=server.model)
    assert [each["nll"][server.model] for each in row["specvlm"]["candidates"]] == [0.01, 0.02, 0.03]
    assert row["prediction"] == "333"
    assert len(server.bodies) == 2 + 1 + 4 + 2  # probe; answer; one opening and three scores; draft, verdict
    assert {headers["Authorization"] for headers in server.headers} == {"Bearer for-vllm"}


@pytest.mark.parametrize(
    ("place", "ending"),
    [
        ("reply", "Assistant:\nab cdef"),
        ("answer", "Assistant:\nab cdef"),
        ("after-thought", "Assistant:\n<think></think>\nab cdef"),
        ("question", "User:\n<image><image><image><image>\nab cdef"),
    ],
)
def test_only_the_text_is_scored_in_its_place(work, server, place, ending):
    picture = Picture.from_file(work.image())
    chat = (user(picture) if place == "question" else user(picture, "Total?"),)
    assert answer(Score(server.model, chat, "ab cdef", place)).nll == pytest.approx(0.035)
    assert server.render(server.bodies[-1]).endswith(ending)


@pytest.mark.parametrize(("opening", "nll"), [("Assistant: ", 0.03), ("Assistant:<think>\n</think>\n", 0.02)])
def test_the_start_is_found_whatever_the_template_puts_before_it(server, opening, nll):
    server.reply_opening = opening
    assert answer(Score(server.model, ASKED, "12")).nll == pytest.approx(nll)


def test_a_family_that_boxes_its_answers_is_scored_inside_the_box(server):
    server.pattern = rf"<\|begin_of_box\|>|{server.pattern}"
    assert answer(Score(server.model, ASKED, "12")).nll == pytest.approx(0.02)
    assert server.render(server.bodies[-1]).endswith("</think>\n<answer><|begin_of_box|>12")


def test_minus_infinity_is_not_a_likelihood(server):
    server.logprob = lambda token: -9999.0
    assert isinstance(answer(Score(server.model, ASKED, "12")), NotFiniteError)


@pytest.mark.parametrize("fault", ["omitted", "null rows", "plain", "refused"])
def test_a_server_without_prompt_logprobs_is_refused_before_other_models_run(work, server, fault):
    def respond(body):
        status, reply, headers = MockVllm.respond(server, body | {"prompt_logprobs": None})
        if fault == "null rows":
            reply["prompt_logprobs"] = [None] * len(reply["prompt_token_ids"])
        other = {"plain": completion(), "refused": (422, {"detail": "Unexpected fields"}, {})}
        return other.get(fault, (status, reply, headers))

    server.respond = respond
    with pytest.raises(RunError, match="prompt log-probabilities"):
        work.run("score", work.rows("Total?"), pool=[POOL[0], server.model])
    assert work.events() == []


def test_no_sampling_field_is_left_to_the_checkpoint(server):
    answer(Generate(server.model, ASKED, 9))
    plain = {"temperature": 0, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
    assert plain.items() <= server.bodies[0].items()


@pytest.mark.parametrize("stepwise", [False, True])
@pytest.mark.parametrize(
    ("limit", "stop", "pieces", "truncated"),
    [
        (9, (), ("a", " bb", "!", " c"), False),
        (9, ("!",), ("a", " bb", "!"), False),
        (2, (), ("a", " bb"), True),
    ],
)
def test_a_reply_keeps_its_stop_string_but_not_its_end(server, stepwise, limit, stop, pieces, truncated):
    server.write = lambda body: "a bb! c"
    chat = (*ASKED, assistant("So", tokens(" far", ":")))
    reply = answer(Generate(server.model, chat, limit, stop=stop, stepwise=stepwise))
    assert server.render(server.bodies[0]).endswith("Assistant:\nSo far:")
    assert (reply.text, reply.truncated) == ("".join(pieces), truncated)
    assert reply.tokens == (tokens(*pieces) if stepwise else Tokens())
    assert reply.logprobs == (tuple(map(server.logprob, pieces)) if stepwise else ())


def test_only_a_prompt_that_leaves_no_room_is_a_context_error(server):
    server.write = lambda body: "12"
    assert answer(Generate(server.model, ASKED, 16384)).text == "12"
    assert isinstance(answer(Generate(server.model, (user("word " * 5000),), 9)), ContextError)


@pytest.mark.parametrize(
    ("so_far", "draft", "ranks"),
    [
        ("It is", (" a", " cat", "."), (1, 3, 0)),
        ("", ("A", " cat"), (0, 3)),
        ("It is", (" a", " c", "at", "."), (1,)),  # the server reads " cat"
        ("It is a c", ("at", "."), ()),
    ],
)
def test_verification_covers_the_tokens_that_the_server_read(server, so_far, draft, ranks):
    request = Verify(server.model, (*ASKED, assistant(so_far)), tokens(*draft))
    verification = answer(request, models={server.model: {"vocabulary": 500}})
    assert (verification.ranks, verification.vocabulary) == (ranks, 500)
    assert verification.logprobs == tuple(map(server.logprob, draft[: len(ranks)]))


def test_a_served_search_accepts_a_served_prophets_tokens(work, server):
    with MockVllm() as prophet:
        prophet.write = lambda body: "Paris"
        server.write = lambda body: ""
        (row,) = work.run("prophesy", work.rows("Where?"), search=server.model, prophet=prophet.model)
    assert row["prediction"] == "Paris"
    assert row["specvlm"]["search"]["turns"][-1]["accepted"] > 0


def test_a_prophet_must_be_served_and_tokenize_alike(work, server):
    with MockVllm() as prophet:
        prophet.pattern = r"(?s)."
        for model, cause in ((prophet.model, "different tokenizers"), (POOL[0], "its prophet must too")):
            with pytest.raises(UsageError, match=cause):
                work.run("prophesy", work.rows("Where?"), search=server.model, prophet=model)
