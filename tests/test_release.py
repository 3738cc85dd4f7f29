"""What is declared about the package is what the tests ran with."""

import re
import tomllib

import pytest
import typer

from specvlm_cli.cli.app import app
from specvlm_cli.errors import UsageError, require_extra
from specvlm_cli.settings import Settings
from tests.conftest import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
COMMANDS = typer.main.get_command(app).commands


def test_each_lower_bound_is_the_version_that_is_tested():
    pins = (ROOT / "constraints.txt").read_text().lower().replace("_", "-").splitlines()
    extras = (each for own in PROJECT["optional-dependencies"].values() for each in own)
    others = [each for each in (*PROJECT["dependencies"], *extras) if not each.startswith("specvlm")]

    assert [each for each in others if re.sub(r"\[.*\]|,<.*", "", each).replace(">=", "==") not in pins] == []


def test_the_version_is_the_same_everywhere():
    assert f"\nversion: {PROJECT['version']}\n" in (ROOT / "CITATION.cff").read_text()
    assert (
        re.search(r"^## (\d.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1] == PROJECT["version"]
    )


def test_a_missing_extra_is_named():
    with pytest.raises(UsageError, match=r'calibrate needs an extra.*"\.\[calibrate\]"'):
        require_extra("calibrate", "no_such_module", needed_by="calibrate")


@pytest.mark.parametrize(
    ("command", "shown", "hidden"),
    [
        ("score", "pool", "verdict_mode"),
        ("verdict", "cascade", "tau"),
        ("verdict", "page_judge", "judge"),
        ("prophesy", "tau", "experts"),
        ("ask", "method", "shard"),
    ],
)
def test_help_shows_only_what_acts_and_every_flag_is_still_taken(command, shown, hidden):
    options = {each.name: each for each in COMMANDS[command].params}

    assert not options[shown].hidden and options[hidden].hidden
    assert options.keys() >= set(Settings.__struct_fields__) - {"models", "origins", "settings_file"}


def test_every_flag_is_in_some_commands_help():
    options = [each for command in COMMANDS.values() for each in command.params]
    shown = {each.name for each in options if each.param_type_name != "option" or not each.hidden}

    assert {each.name for each in options} - shown == set()


@pytest.mark.parametrize("name", COMMANDS)
def test_help_starts_with_a_few_flags_and_ends_with_an_example_of_real_ones(name):
    options = [each for each in COMMANDS[name].params if each.param_type_name == "option" and not each.hidden]

    assert len([each for each in options if not each.rich_help_panel]) <= 18  # and the two for help
    assert COMMANDS[name].epilog.startswith(f"Example: specvlm {name}")
    assert set(re.findall(r" (--?[a-z-]+)", COMMANDS[name].epilog)) <= {
        flag for each in options for flag in each.opts
    }


def test_help_cuts_no_flag_on_a_narrow_terminal(work, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")

    few, shown = (work.cli("verdict", flag).stdout for flag in ("--help", "--help-all"))

    assert len(re.findall(r"^  -", few, re.MULTILINE)) <= 20 and "--help-all" in few and "--cache" not in few
    assert "--no-trust-remote-code" in shown and "auto|float32|bfloat16|float16" in shown
    assert shown.index("--preset") < shown.index("--cache") and shown.splitlines()[-1].startswith("Example")
