"""The `prophesy` stage: one search per sample, of which the first gives the prediction."""

from typing import cast

from specvlm_cli.data.records import Search, Trajectory
from specvlm_cli.data.tasks import Task
from specvlm_cli.errors import ContextError
from specvlm_cli.methods.answers import agreement
from specvlm_cli.methods.search.deepeyes import DeepEyes
from specvlm_cli.methods.search.episode import Episode, prophet_of
from specvlm_cli.methods.search.grid import Grid
from specvlm_cli.methods.search.mini_o3 import MiniO3
from specvlm_cli.methods.search.pixel_reasoner import PixelReasoner
from specvlm_cli.methods.search.protocol import Protocol
from specvlm_cli.runtime.requests import Asking
from specvlm_cli.settings import ProtocolName, Settings

PROTOCOLS: dict[ProtocolName, type[Protocol]] = {
    "grid": Grid,
    "mini-o3": MiniO3,
    "deepeyes": DeepEyes,
    "pixel-reasoner": PixelReasoner,
}


def prophesy(task: Task, settings: Settings) -> Asking[None]:
    trajectories = []
    for sample in range(settings.samples):
        trajectories.append((yield from _search(Episode(task, settings, sample))))
    first, *others = trajectories
    models = {"model": settings.search, "prophet": prophet_of(settings), "protocol": settings.protocol}
    search = cast(Search, {**models, **first})
    if limit := settings.for_model(search["model"]).max_pixels:
        search["max_pixels"] = limit
    if others:
        search["samples"] = others
    voices = [each["answer"] for each in trajectories] + [
        each["prophet_answer"] for each in trajectories if "prophet_answer" in each
    ]
    task.record["search"] = search
    task.row["prediction"] = first["answer"] or ""
    task.record["agreement"] = agreement(first["answer"], voices)
    task.record["needs_review"] = task.record["agreement"] < settings.review_below


def _search(episode: Episode) -> Asking[Trajectory]:
    _ = episode.task.question  # a row without one fails before any call
    try:
        yield from PROTOCOLS[episode.settings.protocol](episode).search()
    except ContextError:
        if len(episode.trajectory["turns"]) == 1:  # not the search's doing
            raise
        episode.end("context")
    return episode.trajectory
