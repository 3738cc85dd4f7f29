"""`specvlm prompts`."""

import tomllib
from pathlib import Path

from tests.scripted import FLAGS


def test_the_printed_templates_go_back_in_with_no_new_call_though_the_models_differ(work):
    Path("own.toml").write_text('answer = "{question}\\r\\n\\"\\"\\" é \\\\boxed{}"\nanswer_start = "So"')
    Path("specvlm.toml").write_text(
        'models."scripted:a".prompts = "smolvlm"\nmodels."scripted:b".prompts = "own.toml"'
    )
    source = work.file(work.rows("Total? [a=1 b=2 c=3]"))
    before = work.cli("verdict", source, *FLAGS)
    work.events()

    Path("all.toml").write_text(printed := work.cli("prompts", *FLAGS).stdout)

    after = work.cli("verdict", source, *FLAGS, "--prompts=all.toml")
    assert (after.returncode, after.stdout, work.events()) == (0, before.stdout, [])
    assert list(tomllib.loads(printed)["models"]) == ["scripted:a", "scripted:b"]
    assert work.cli("prompts", *FLAGS, "--prompts=all.toml").stdout == printed


def test_with_a_file_it_shows_what_the_first_row_is_then_asked(work):
    source = work.file(work.rows("Which {one}?\x1b", "Second?", options=["red", "blue"]))

    shown = work.cli("prompts", source, *FLAGS).stdout

    assert work.events() == [] and "Second?" not in shown and "\x1b" not in shown
    work.cli("draft", source, "--limit=1", *FLAGS)
    asked = {event["text"].replace("\x1b", "\\x1b") for event in work.events("call")}
    assert len(asked) == 2 and all(text in shown for text in asked) and "== verdict: scripted:judge" in shown
