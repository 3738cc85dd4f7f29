"""Writes one offline HTML file with the comparison, and every question with all that the models said."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

from specvlm_cli.data.images import ImageRef
from specvlm_cli.data.tasks import Task
from specvlm_cli.errors import RowError
from specvlm_cli.evaluation import sentences, tables
from specvlm_cli.evaluation.contenders import MAJORITY, PREDICTION
from specvlm_cli.evaluation.grading import RIGHT, Grades
from specvlm_cli.evaluation.report.chart import Chart
from specvlm_cli.evaluation.results import Results

THUMBNAIL_PIXELS = 400_000

_PAGE = Path(__file__).parent / "page"


class Report:
    def __init__(self) -> None:
        self._rows: list[dict[str, Any]] = []
        self._thumbnails: list[dict[str, Any]] = []
        self._positions: dict[str, int] = {}  # of thumbnails, by digest

    def add(self, task: Task, grades: Grades | None) -> None:
        scores = grades.scores if grades else {}
        right = scores.get(PREDICTION, 0.0) >= RIGHT
        row = {
            "id": str(task.origin if task.fields.get("id") is None else task.fields["id"]),
            "question": task.fields.get("question", ""),
            "options": task.options,
            "answers": task.fields.get("answers", []),
            "prediction": task.answer,
            "right": right if grades else None,
            "recovered": right and scores.get(MAJORITY, 1.0) < RIGHT,
            "right_answers": list(filter(grades.is_right, grades.by_answer)) if grades else [],
            "thumbnail": self._thumbnail_position(task),
            "record": {name: value for name, value in task.record.items() if name != "image"},
        }
        self._rows.append(row)

    def write(
        self,
        file: BinaryIO,
        run: dict[str, Any],
        results: Results | None = None,
        chart: Chart | None = None,
        advice: Sequence[str] = (),
    ) -> None:
        import jinja2
        import msgspec

        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_PAGE), autoescape=True, undefined=jinja2.StrictUndefined
        )
        # Unlike the standard encoder, this one writes NaN as null, which a browser can parse.
        environment.policies["json.dumps_function"] = lambda value, **_: msgspec.json.encode(value).decode()
        page = environment.get_template("report.html").stream(
            headline=sentences.headline(results) if results else "",
            caveats=list(sentences.caveats(results)) if results else [],
            run=msgspec.json.format(msgspec.json.encode(run)).decode(),
            scope=sentences.scope(results) if results else "",
            remarks=list(sentences.remarks(results)) if results else [],
            results=results,
            comparison=results and tables.comparison(results),
            methods=list(tables.method_labels(results)) if results else [],
            details=list(tables.details(results)) if results else [],
            rows=self._rows,
            thumbnails=self._thumbnails,
        )
        page.dump(file, encoding="utf-8")

    def _thumbnail_position(self, task: Task) -> int | None:
        """Gives the thumbnail's index, or None for an unreadable image, which a predicted row may have."""
        try:
            digest = task.image.source.digest
            if digest not in self._positions:
                self._thumbnails.append(_thumbnail(task.image))
                self._positions[digest] = len(self._thumbnails) - 1
        except RowError:
            return None
        return self._positions[digest]


def _thumbnail(image: ImageRef) -> dict[str, Any]:
    from specvlm_cli.data.images.pixels import within_area

    bitmap, encoded = image.load(), io.BytesIO()
    small = within_area(bitmap, THUMBNAIL_PIXELS).copy()
    small.thumbnail((4096, 4096))  # WebP cannot hold a very long strip
    small.save(encoded, "WEBP", quality=65, method=1)
    return {"size": bitmap.size, "base64": base64.b64encode(encoded.getvalue()).decode()}
