"""Draws large posters with small print, and a question about each, for `specvlm prophesy`.

python examples/make_posters.py FOLDER [COUNT] [SEED]
"""

import json
import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

SIDES = (2400, 2480, 2560)
PRINT_SIZE = 26
CELLS = 6  # along each side; everything lies in a cell of its own, so nothing overlaps

EVENTS = ("SPRING FAIR", "JAZZ NIGHT", "BOOK MARKET", "HARBOUR RACE", "FILM WEEK", "GARDEN SHOW")
LABELS = ("Gate code", "Room number", "Ticket number", "Locker code", "Seat number", "Bus number")
SLOGANS = ("All welcome", "Free entry", "Live music", "Food stalls")
COLOURS = ("#d9594c", "#3d7ea6", "#f2b134", "#5b9a68", "#8e6bb0", "#e58f65")
PAPERS = ("#fdf6e3", "#eef4fb", "#f3f7ee", "#fbf0f0")


def draw_poster(chance: random.Random) -> tuple[Image.Image, str, str]:
    """A poster, the label of its small print, and the value."""
    width, height = chance.choice(SIDES), chance.choice(SIDES)
    poster = Image.new("RGB", (width, height), chance.choice(PAPERS))
    pen = ImageDraw.Draw(poster)
    across, down = width // CELLS, height // CELLS
    pen.rectangle((0, 0, width, down - 40), chance.choice(COLOURS))
    pen.text(
        (width // 2, down // 2), chance.choice(EVENTS), "white", ImageFont.load_default(200), anchor="mm"
    )

    cells = [(column * across, row * down) for column in range(CELLS) for row in range(1, CELLS)]
    chance.shuffle(cells)
    for x, y in (cells.pop() for _ in range(12)):
        shape = chance.choice((pen.ellipse, pen.rectangle))
        shape(
            (x + 30, y + 30, x + chance.randint(200, across - 30), y + chance.randint(200, down - 30)),
            chance.choice(COLOURS),
        )
    for slogan in chance.sample(SLOGANS, 2):
        x, y = cells.pop()
        pen.text((x + 20, y + down // 2), slogan, "#333333", ImageFont.load_default(64))

    label, value = chance.choice(LABELS), str(chance.randint(1000, 9999))
    x, y = cells.pop()
    corner = x + chance.randint(10, across - 280), y + chance.randint(10, down - 50)
    pen.text(corner, f"{label}: {value}", "black", ImageFont.load_default(PRINT_SIZE))
    return poster, label, value


def make_posters(folder: Path, count: int = 20, seed: int = 0) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(1, count + 1):
        poster, label, value = draw_poster(random.Random(f"{seed} {number}"))
        name = f"poster-{number}"
        poster.save(folder / f"{name}.png", optimize=True)
        rows.append(
            {
                "id": name,
                "image": f"{name}.png",
                "question": f"What is the {label.lower()}?",
                "answers": [value],
            }
        )
    questions = folder / "questions.jsonl"
    questions.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return questions


if __name__ == "__main__":
    print(make_posters(Path(sys.argv[1]), *map(int, sys.argv[2:])))
