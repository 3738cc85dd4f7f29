"""Defines what the runtime lends to a run's backends: the settings, cache, device and counters."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from specvlm_cli.requests.stats import RunStats as RunStats
from specvlm_cli.settings import Settings

WEIGHT_SHARE = 0.8  # of the device; the rest is for activations and KV caches


class Cache(Protocol):
    """This is the part of `runtime.store.Store` that backends use. Its methods are described there."""

    logs: Path

    def recall(self, *subject: object) -> Any: ...
    def note(self, *subject: object, fact: object) -> None: ...
    def features(self, key: str) -> bytes | None: ...
    def has_features(self, key: str) -> bool: ...
    def add_features(self, model: str, key: str, content: bytes) -> None: ...


class LoadedModel(Protocol):
    """This is a backend that holds device memory. The device manager tells it when to load and unload."""

    @property
    def weight_bytes(self) -> int: ...
    def move_in(self) -> None: ...
    def move_out(self, may_return: bool) -> None: ...
    def make_room(self) -> None:
        """Shrinks its caches to the device manager's `idle_bytes`."""


class Device(Protocol):
    """This is the part of `runtime.device_manager.DeviceManager` that backends use. It is described there."""

    capacity: int
    loaded: list[LoadedModel]
    sleeping: list[LoadedModel]
    together: tuple[LoadedModel, ...]

    @property
    def idle_bytes(self) -> float: ...
    @property
    def working_bytes(self) -> float: ...
    def measure(self, device: str, free_bytes: Callable[[], int]) -> int | None: ...
    def claim(self, device: str, free_bytes: Callable[[], int], exclusive: bool = False) -> None: ...
    def admit(self, model: LoadedModel) -> None: ...
    def evict(self, model: LoadedModel) -> None: ...
    def stop_sleeping(self) -> None: ...
    def reclaim(self) -> None: ...


@dataclass(frozen=True)
class Resources:
    settings: Settings
    store: Cache
    device_manager: Device
    stats: RunStats

    residency = property(lambda self: self.device_manager)  # these two names are released
    tally = property(lambda self: self.stats)
