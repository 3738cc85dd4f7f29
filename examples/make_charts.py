"""Draws the example charts beside this file. Their figures are made up."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

WIDTH, HEIGHT = 720, 520
LEFT, TOP, RIGHT, BOTTOM = 70, 100, 680, 450
COLOURS = ("#3d7ea6", "#f2b134", "#5b9a68", "#d9594c")
FONT = ImageFont.load_default(22)

Pen = ImageDraw.ImageDraw


def label(pen: Pen, x: float, y: float, text: object, anchor: str = "mm") -> None:
    pen.text((x, y), str(text), "#222222", FONT, anchor=anchor)


def points(pen: Pen, values: dict[str, int]) -> list[tuple[float, float]]:
    """Draws the axis and the labels, and gives each value's place."""
    pen.line((LEFT, BOTTOM, RIGHT, BOTTOM), "#888888", 2)
    places = []
    for index, (name, value) in enumerate(values.items()):
        x = LEFT + (index + 0.5) * (RIGHT - LEFT) / len(values)
        y = BOTTOM - value / max(values.values()) * (BOTTOM - TOP - 20)
        label(pen, x, BOTTOM + 22, name)
        label(pen, x, y - 22, value)
        places.append((x, y))
    return places


def columns(pen: Pen, values: dict[str, int]) -> None:
    for x, y in points(pen, values):
        pen.rectangle((x - 42, y, x + 42, BOTTOM), COLOURS[0])


def line(pen: Pen, values: dict[str, int]) -> None:
    places = points(pen, values)
    pen.line(places, COLOURS[3], 4)
    for place in places:
        pen.circle(place, 7, COLOURS[3])


def bars(pen: Pen, values: dict[str, int]) -> None:
    for index, (name, value) in enumerate(values.items()):
        y = TOP + (index + 0.5) * (BOTTOM - TOP) / len(values)
        end = 170 + value / max(values.values()) * 460
        pen.rectangle((170, y - 24, end, y + 24), COLOURS[2])
        label(pen, 158, y, name, "rm")
        label(pen, end + 10, y, value, "lm")


def pie(pen: Pen, values: dict[str, int]) -> None:
    angle = -90.0
    for index, (name, share) in enumerate(values.items()):
        pen.pieslice((70, 110, 420, 460), angle, angle := angle + share * 3.6, COLOURS[index], "white", 3)
        pen.rectangle((470, 190 + 50 * index, 495, 215 + 50 * index), COLOURS[index])
        label(pen, 508, 202 + 50 * index, f"{name}: {share}%", "lm")


CHARTS = {
    "fruit": (
        columns,
        "Crates of fruit sold in May",
        {"Apples": 42, "Pears": 27, "Plums": 15, "Cherries": 58},
    ),
    "visitors": (
        line,
        "Museum visitors (thousands)",
        {"2019": 64, "2020": 21, "2021": 35, "2022": 72, "2023": 88},
    ),
    "loans": (
        bars,
        "Library loans by subject",
        {"Fiction": 310, "History": 185, "Science": 240, "Travel": 95},
    ),
    "commute": (pie, "How staff travel to work", {"Bus": 38, "Bicycle": 29, "Car": 21, "Walking": 12}),
}

if __name__ == "__main__":
    folder = Path(__file__).parent / "charts"
    folder.mkdir(exist_ok=True)
    for name, (draw, title, values) in CHARTS.items():
        chart = Image.new("RGB", (WIDTH, HEIGHT), "white")
        pen = ImageDraw.Draw(chart)
        pen.text((WIDTH / 2, 45), title, "black", ImageFont.load_default(30), anchor="mm")
        draw(pen, values)
        chart.save(folder / f"{name}.png", optimize=True)
