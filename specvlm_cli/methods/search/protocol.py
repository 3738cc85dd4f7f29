"""The interface of a search protocol."""

from abc import ABC, abstractmethod

from specvlm_cli.methods.search.episode import Episode
from specvlm_cli.runtime.requests import Asking


class Protocol(ABC):
    """One instance serves one episode."""

    def __init__(self, episode: Episode) -> None:
        self.episode = episode
        self.settings = episode.settings
        self.prompts = episode.prompts
        self.task = episode.task

    @abstractmethod
    def search(self) -> Asking[None]:
        """Fills in the episode's turns and ends it. Running out of turns needs no ending."""
