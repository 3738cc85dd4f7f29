"""Reads an experiment: a TOML file of benchmarks, and of tables whose lines each vary some settings."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from specvlm_cli.data.benchmarks import BENCHMARKS
from specvlm_cli.errors import UsageError
from specvlm_cli.settings.fields import PURPOSES
from specvlm_cli.settings.layers import Layer, checked, read_toml, suggestion
from specvlm_cli.settings.loading import located_at

FOLDER = Path(__file__).parent / "experiments"


class Dataset(Struct, forbid_unknown_fields=True):
    title: str
    benchmark: str | None = None  # its name for `specvlm import`
    files: list[str] = []  # patterns for its download's paths, of which the first that matches is used
    source: str = ""  # where to get it
    rows: int | None = None  # in the paper
    where: dict[str, str] = {}  # keeps the rows with these values
    settings: Layer = {}
    note: str = ""  # printed under the tables


class Column(Struct, forbid_unknown_fields=True):
    data: str
    title: str | None = None  # by default the dataset's
    part: tuple[str, str] | None = None  # a field and its value, for a sub-score


class Line(Struct, forbid_unknown_fields=True):
    label: str  # {verdict}, {search} and {prophet} become those models' names
    settings: Layer = {}  # what it varies, with the keys of a settings file
    model: str | None = None  # this one reasons alone, in place of the method
    # The prediction's score, that of a vote, or the share of the prophet's tokens that were accepted.
    result: Literal["score", "majority", "expert-majority", "acceptance"] = "score"
    published: list[float] = []  # in percent, by column; nan is a cell that the paper leaves out
    not_run: str | None = None  # why specvlm cannot run it


class PaperTable(Struct, forbid_unknown_fields=True):
    title: str
    cites: str
    columns: Annotated[list[Column], Meta(min_length=1)]
    lines: Annotated[list[Line], Meta(min_length=1)]


class Experiment(Struct, forbid_unknown_fields=True):
    paper: str
    data: dict[str, Dataset]
    tables: dict[str, PaperTable]
    settings: Layer = {}

    @property
    def used_data(self) -> list[str]:
        return list(dict.fromkeys(column.data for table in self.tables.values() for column in table.columns))

    def keep_only(self, tables: Collection[str]) -> None:
        for name in tables:
            if name not in self.tables:
                known = suggestion(name, self.tables) or f"; choose from {', '.join(self.tables)}"
                raise UsageError(f"the experiment has no table {name}{known}")
        self.tables = {name: table for name, table in self.tables.items() if name in tables}


def path_of(name: str) -> Path:
    """Takes a built-in experiment's name, or a file."""
    built_in = {path.stem: path for path in sorted(FOLDER.glob("*.toml"))}
    if name not in built_in and not Path(name).is_file():
        raise UsageError(f"there is no experiment {name}; name a TOML file, or {' or '.join(built_in)}")
    return built_in.get(name, Path(name))


def read_experiment(path: Path) -> Experiment:
    try:
        experiment = msgspec.convert(read_toml(path), Experiment)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path} is not an experiment: {str(error).replace('$.', '')}") from error
    experiment.settings = located_at(path, checked(experiment.settings, str(path)))
    for name, dataset in experiment.data.items():
        dataset.settings = located_at(path, checked(dataset.settings, f"{path}, data {name}"))
        if dataset.benchmark not in (None, *BENCHMARKS):
            raise UsageError(f"{path}, data {name}: the benchmark must be one of {', '.join(BENCHMARKS)}")
    for name, table in experiment.tables.items():
        for column in table.columns:
            if column.data not in experiment.data:
                meant = suggestion(column.data, experiment.data)
                raise UsageError(f"{path}, table {name}: there is no data {column.data}{meant}")
        for line in table.lines:
            origin = f'{path}, table {name}, line "{line.label}"'
            line.settings = located_at(path, checked(line.settings, origin))
            if problem := _problem_with(line, table, experiment):
                raise UsageError(f"{origin}: {problem}")
    return experiment


def _problem_with(line: Line, table: PaperTable, experiment: Experiment) -> str | None:
    if len(line.published) not in (0, len(table.columns)):
        return "give a published figure, or nan, for each of its columns"
    if any(figure < 0 or figure > 100 for figure in line.published):
        return "published figures are percentages, from 0 to 100"
    for name in line.settings:
        if PURPOSES[name].varies_by == "nothing":
            return f"{name} cannot differ between lines; set it for the experiment or for a dataset"
    if "preset" in line.settings:
        for role in ("pool", "search"):
            if role in experiment.settings:
                return (
                    f"the experiment's own {role} would outrank this preset; name the line's {role} instead"
                )
    return None
