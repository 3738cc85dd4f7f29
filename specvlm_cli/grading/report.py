"""One offline HTML file: the comparison, and every question with all that the models said."""

import base64
import io
from pathlib import Path
from typing import Any, BinaryIO

from specvlm_cli.data.pictures import Picture
from specvlm_cli.data.tasks import Task
from specvlm_cli.errors import RowError
from specvlm_cli.grading import tables, wording
from specvlm_cli.grading.entries import MAJORITY, PREDICTION
from specvlm_cli.grading.marking import RIGHT, Marks
from specvlm_cli.grading.results import Results

THUMBNAIL_PIXELS = 400_000

_PAGE = Path(__file__).parent / "page"


class Report:
    def __init__(self) -> None:
        self._rows: list[dict[str, Any]] = []
        self._thumbnails: list[dict[str, Any]] = []
        self._positions: dict[str, int] = {}  # of thumbnails, by digest

    def add(self, task: Task, marks: Marks | None) -> None:
        record = {name: value for name, value in task.record.items() if name != "image"}
        scores = marks.scores if marks else {}
        right = scores.get(PREDICTION, 0.0) >= RIGHT
        self._rows.append(
            {
                "id": str(task.origin if task.fields.get("id") is None else task.fields["id"]),
                "question": task.fields.get("question", ""),
                "options": task.options,
                "answers": task.fields.get("answers", []),
                "prediction": task.prediction,
                "right": right if marks else None,
                "recovered": right and scores.get(MAJORITY, 1.0) < RIGHT,
                "right_answers": [each for each in marks.by_answer if marks.is_right(each)] if marks else [],
                "thumbnail": self._thumbnail_position(task),
                "record": record,
            }
        )

    def write(self, results: Results, file: BinaryIO) -> None:
        import jinja2
        import msgspec

        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_PAGE), autoescape=True, undefined=jinja2.StrictUndefined
        )
        # Unlike the standard encoder, this one writes NaN as null, which a browser can parse.
        environment.policies["json.dumps_function"] = lambda value, **_: msgspec.json.encode(value).decode()
        page = environment.get_template("report.html").stream(
            headline=wording.headline(results),
            scope=wording.scope(results),
            remarks=list(wording.remarks(results)),
            results=results,
            comparison=tables.comparison(results),
            methods=list(tables.method_labels(results)),
            details=list(tables.details(results)),
            rows=self._rows,
            thumbnails=self._thumbnails,
        )
        page.dump(file, encoding="utf-8")

    def _thumbnail_position(self, task: Task) -> int | None:
        """None where the image cannot be read, which a row with a prediction is allowed."""
        try:
            digest = task.picture.source.digest
            if digest not in self._positions:
                self._thumbnails.append(_thumbnail(task.picture))
                self._positions[digest] = len(self._thumbnails) - 1
        except RowError:
            return None
        return self._positions[digest]


def _thumbnail(picture: Picture) -> dict[str, Any]:
    from specvlm_cli.data.pixels import within_area

    image, encoded = picture.load(), io.BytesIO()
    small = within_area(image, THUMBNAIL_PIXELS).copy()
    small.thumbnail((4096, 4096))  # WebP cannot hold a very long strip
    small.save(encoded, "WEBP", quality=65, method=1)
    return {"size": image.size, "base64": base64.b64encode(encoded.getvalue()).decode()}
