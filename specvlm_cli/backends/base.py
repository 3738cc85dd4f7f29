"""The released home of the Backend interface, which now lives in `specvlm_cli.requests.backend`."""

from specvlm_cli.requests import resources
from specvlm_cli.requests.backend import *  # noqa: F403
from specvlm_cli.requests.resources import Cache, Device, RunStats
from specvlm_cli.settings import Settings as Settings


class Resources(resources.Resources):
    """This takes its parts under their released names."""

    def __init__(
        self,
        settings: Settings,
        store: Cache,
        residency: Device,
        tally: RunStats,
    ) -> None:
        super().__init__(settings, store, residency, tally)
