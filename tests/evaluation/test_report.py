import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.scripted import FLAGS

CHROMIUM = shutil.which("chromium")
QUIET = (
    "disable-background-networking",
    "disable-component-update",
    "disable-sync",
    "no-first-run",
    "disable-quic",
)
HOSTILE = "</script><script>document.title='taken'</script><img src=x onerror=\"document.title='taken'\"><!--"

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[f"--{flag}" for flag in QUIET])


@pytest.fixture
def report(work, browser):
    """Opens the report of some rows. It must raise no error and ask for nothing but itself."""
    page, problems = browser.new_page(offline=True), []
    path = work.folder / "report.html"
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on(
        "request", lambda asked: asked.url.startswith((path.as_uri(), "data:")) or problems.append(asked.url)
    )

    def open_(rows, *arguments):
        work.cli("evaluate", work.file(rows), *FLAGS, "--report", path, *arguments)
        page.goto(path.as_uri())
        return page

    yield open_
    page.close()
    assert problems == []


def test_filters_and_a_questions_details(work, report):
    scripts = ("a=1 b=1 c=1 judge=1", "a=2 b=2 c=1 judge=1", "a=2 b=2 c=2 judge=2")
    rows = work.rows(*(f"Bar {n}? [{script}]" for n, script in enumerate(scripts)), answer=1)
    page = report([*rows, {"question": "Lost?", "image": "gone.png"}])
    expect(page.locator("#comparison .ours")).to_contain_text("66.7")
    for name, shown in (
        ("Wrong", "Bar 2?"),
        ("Failed", "gone.png"),
        ("Needs review", "Bar 1?"),
        ("Recovered", "Bar 1?"),
    ):
        page.get_by_role("button", name=f"{name} 1").click()
        expect(page.locator("article")).to_contain_text(shown)
    expect(page.locator(".heat")).to_have_text(["0.25", "0.25", "1.13"] * 2 + ["1.13", "1.13", "0.25"])
    expect(page.locator("article h3")).to_have_text(
        ["Draft scripted:a: 2 ✗", "Draft scripted:b: 2 ✗", "Verdict scripted:judge: 1 ✓"]
    )
    expect(page.locator("article img")).to_have_js_property("naturalWidth", 64)


def test_markup_stays_text(report):
    said = {"model": HOSTILE, "answer": HOSTILE, "text": HOSTILE}
    record = {"candidates": [said | {"nll": {HOSTILE: float("nan")}}], "drafts": [said], "verdict": said}
    row = dict.fromkeys(("id", "question", "answer", "prediction", "kind"), HOSTILE) | {"specvlm": record}
    page = report([row], "--by", "kind")
    expect(page.locator("article h2")).to_have_text(HOSTILE)
    expect(page.locator("h1")).to_contain_text(HOSTILE)
    assert (page.title(), page.locator("img").count()) == ("specvlm report", 0)


def test_a_search_shows_its_boxes_and_tokens(work, report):
    figures = {"p_search": 0.5, "p_prophet": 0.5, "rank": 0, "alpha": 0.5, "consistency": 0.5}
    tokens = [figures | {"text": text, "accepted": text == "The"} for text in ("The", " cat")]
    turns = [{"text": "", "box": [32, 12, 48, 48]}, {"text": "The dog", "box": None, "tokens": tokens}]
    page = report(work.rows("What?", prediction="dog", specvlm={"search": {"turns": turns, "answer": "dog"}}))
    expect(page.locator(".accepted")).to_have_text("The")
    expect(page.locator(".rejected")).to_have_text("cat")
    image, box = (page.locator(selector).bounding_box() for selector in ("article img", ".zoom"))
    scale = 64 / image["width"]
    drawn = (box["x"] - image["x"], box["y"] - image["y"], box["width"], box["height"])
    assert [scale * length for length in drawn] == pytest.approx([32, 12, 16, 36], abs=0.5)


def test_3000_rows_are_paged_and_share_their_thumbnails(work, report):
    images = [str(work.image(f"{n}.png", seed=n % 3)) for n in range(6)]
    page = report(
        [
            {"image": images[n % 6], "question": f"Bar {n}?", "answer": 1, "prediction": n % 2}
            for n in range(3000)
        ]
    )
    assert (page.locator("article").count(), page.locator("[id^=thumbnail]").count()) == (20, 3)
    page.get_by_label("Next page").click()
    expect(page.locator("article h2").first).to_have_text("Bar 20?")
    page.get_by_label("Find").fill("bar 2999")
    expect(page.locator("article h2")).to_have_text(["Bar 2999?"])
