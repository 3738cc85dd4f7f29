"""Before and between the calls: the forecast, refusals, groups of rows and the time left."""

import json
import logging
import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from specvlm_cli.backends.local.checkpoint.files import Checkpoint
from specvlm_cli.backends.local.checkpoint.spec import ModelSpec
from specvlm_cli.errors import UsageError
from specvlm_cli.requests import Generate, user
from specvlm_cli.runtime.progress import CallEstimate, Countdown
from specvlm_cli.runtime.store import Store
from specvlm_cli.settings.models import ModelSettings
from tests.support.card import Card
from tests.support.checkpoints import FAMILIES
from tests.support.checkpoints.shapes import QWEN_3B, QWEN_7B, QWEN_72B, reshape
from tests.support.engines import answer_all

GIB = 2**30
CARD = int(22.3 * GIB)


class Fetched(Exception):
    pass


@pytest.fixture
def hub(qwen, monkeypatch):
    """hub(name, shape) is a model of that real shape, whose download of 2 GiB ends the run with Fetched."""

    def fetch(checkpoint, *, weights, update=False):
        if weights:
            raise Fetched
        return Path(checkpoint.model)

    monkeypatch.setattr(Checkpoint, "fetch", fetch)
    monkeypatch.setattr(Checkpoint, "download_bytes", lambda _: 2 * GIB)
    return lambda name, shape: str(reshape(qwen, Path(name), shape))


def test_downloads_fit_and_time_are_told_before_any_download(hub, work, caplog):
    small, large = hub("small", QWEN_3B), hub("large", QWEN_72B)
    rows = work.rows(*(f"Bar {n}?" for n in range(30)))

    with Card(CARD).plugged_in(), caplog.at_level(logging.INFO), pytest.raises(Fetched):
        work.run("verdict", rows, pool=[small], verdict=large)

    assert "small will be fetched (2.0 GiB); its 7.0 GiB in memory fit cuda:0's 22.3 GiB" in caplog.text
    assert "large will be fetched (2.0 GiB); its 136.7 GiB in memory do not fit" in caplog.text
    assert re.search(r"30 rows will take about \d+ (hours|days)", caplog.text)


def test_a_search_pair_is_refused_with_the_setting_that_makes_it_fit(hub, work):
    pair = {"search": hub("search", QWEN_7B), "prophet": hub("prophet", QWEN_3B), "protocol": "deepeyes"}

    with Card(CARD).plugged_in():
        with pytest.raises(UsageError, match=r"22\.4 GiB.*use --quantize int4"):
            work.run("prophesy", work.rows("What?"), **pair)
        with pytest.raises(Fetched):
            work.run("prophesy", work.rows("What?"), **pair, quantize="int4")


def test_a_quantized_model_that_would_need_offloading_is_refused(hub, work):
    with Card(CARD).plugged_in(), pytest.raises(UsageError, match="cannot be offloaded"):
        work.run("score", work.rows("What?"), pool=[hub("large", QWEN_72B)], quantize="int4")


def test_images_whose_kv_cannot_fit_are_refused(hub, work):
    rows = [{"image": str(work.image(size=(3500, 3500))), "question": "What?"}]

    with Card(4 * GIB).plugged_in(), pytest.raises(UsageError, match="lower --max-pixels"):
        work.run("score", rows, pool=[hub("large", QWEN_72B)])


def test_downloads_that_the_disk_cannot_hold_are_refused(hub, work, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=GIB))

    with Card(CARD).plugged_in(), pytest.raises(UsageError, match=r"take 2\.0 GiB.*HF_HUB_CACHE"):
        work.run("score", work.rows("What?"), pool=[hub("small", QWEN_3B)])


def test_the_time_is_for_the_whole_file_and_a_dry_run_tells_it_too(qwen, work):
    source = work.file(work.rows(*(f"Bar {n}?" for n in range(5))))
    arguments = "score", source, f"--pool={qwen}", "--window=2", "--max-new-tokens=2"

    plan, run = work.cli(*arguments, "--dry-run").stdout, work.cli(*arguments).stderr

    for said in (plan, run):
        assert said.count(" is on disk; its ") == said.count("5 rows will take") == 1
    assert "left in all" in run


@pytest.mark.parametrize("family", [each for each in FAMILIES if each != "llava"])
def test_the_size_told_of_an_images_features_is_not_under_the_stored_size(family, checkpoint, images):
    model, image = checkpoint(family), images[2]
    answer_all([Generate(model, (user(image, "What?"),), 1)])

    spec = ModelSpec(model, Path(model), ModelSettings(), trust_remote_code=False)
    told = spec.feature_bytes(spec.image_tokens(image.size), torch.float32)

    stored = sum(path.stat().st_size for path in Store(os.environ["SPECVLM_CACHE"]).folder.rglob("*.val"))
    assert 0.96 * stored <= told <= 1.2 * stored


@pytest.mark.parametrize("share", [0.9, 0.5, 0.15])
def test_each_model_encodes_each_image_once_though_the_features_do_not_all_fit(checkpoint, work, share):
    pool = [checkpoint("qwen2_5_vl", seed) for seed in (0, 1)]
    options = {"pool": pool, "verdict": pool[0], "max_new_tokens": 2, "dtype": "float32"}
    images = [str(work.image(f"{n}.png", (280 + 28 * n, 280), n)) for n in range(12)]
    rows = [{"image": image, "question": question} for question in ("A?", "B?") for image in images]
    expected = work.run("verdict", rows, **options, cache="roomy")
    needed = sum(path.stat().st_size for path in Path("roomy").rglob("*.val"))

    done = work.run("verdict", rows, **options, feature_cache=share * needed / GIB)

    assert work.stats.vision_encodes == len(pool) * len(images)
    assert sum(path.stat().st_size for path in Path("cache").rglob("*.val")) <= share * needed
    assert [(row["image"], row["prediction"]) for row in done] == [
        (row["image"], row["prediction"]) for row in expected
    ]


def test_with_no_feature_cache_the_answers_are_the_same(qwen, work):
    options = {"pool": [qwen], "verdict": qwen, "max_new_tokens": 2}

    done = work.run("verdict", work.rows("A?"), **options, feature_cache=0)

    assert json.dumps(done) == json.dumps(work.run("verdict", work.rows("A?"), **options, cache="other"))
    assert not list(Path("cache").rglob("*.val"))


def test_the_time_left_covers_later_stages_and_windows_and_follows_the_pace():
    now = 0.0
    countdown = Countdown(clock=lambda: now)
    estimates = {
        ("score", "a"): CallEstimate(to_do=10, seconds=1000),
        ("draft", "a"): CallEstimate(0, 10, 0, 3000),
    }
    countdown.plan(estimates, rows=10, rows_left=100)
    assert countdown.seconds_left == 40_000

    countdown.begin("score", rows=50)
    now = 10_000  # twice what was forecast
    countdown.advance("score", "a", calls=50)

    assert countdown.seconds_left == pytest.approx(2 * 35_000, rel=0.05)


def test_a_run_that_outlives_its_forecast_no_longer_promises_an_end():
    now = 0.0
    countdown = Countdown(clock=lambda: now)
    estimates = {("prophesy", "a"): CallEstimate(to_do=10, seconds=100)}
    countdown.plan(estimates, rows=1, rows_left=1)
    countdown.begin("prophesy", rows=1)
    now = 100
    countdown.advance("prophesy", "a", calls=10)
    assert countdown.seconds_left == 0

    now = 200
    countdown.advance("prophesy", "a", calls=10)
    assert countdown.seconds_left is None

    countdown.plan(estimates, rows=1, rows_left=10)
    assert countdown.seconds_left > 1000
