"""Decides which models hold the device, and keeps other processes off it meanwhile."""

import getpass
import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

# The rest of the device is for activations and KV caches.
WEIGHT_SHARE = 0.8

logger = logging.getLogger(__name__)


class Tenant(Protocol):
    @property
    def weight_bytes(self) -> int: ...

    def move_in(self) -> None: ...

    def move_out(self, may_return: bool) -> None: ...

    def make_room(self) -> None:
        """Shrinks its caches, since another model is coming."""


class Residency:
    def __init__(self) -> None:
        self.tenants: list[Tenant] = []  # least recently used first
        self.capacity = 0
        self._lock = ExitStack()
        self._locked = False

    @property
    def spare_bytes(self) -> int:
        return max(0, self.capacity - self._held_bytes)

    @property
    def _held_bytes(self) -> int:
        return sum(tenant.weight_bytes for tenant in self.tenants)

    def claim(self, device: str, free_bytes: Callable[[], int]) -> None:
        """Waits for the device. The system drops the lock of a killed process, so none goes stale."""
        if self._locked:
            return
        import filelock

        lock = filelock.FileLock(Path(tempfile.gettempdir(), f"specvlm-{_user()}-{device}.lock"))
        try:
            self._lock.enter_context(lock.acquire(blocking=False))
        except filelock.Timeout:
            logger.info("waiting for another specvlm process to leave %s", device)
            self._lock.enter_context(lock.acquire())
        self._locked = True
        self.capacity = free_bytes()

    def fits(self, weight_bytes: int) -> bool:
        return weight_bytes <= WEIGHT_SHARE * self.capacity

    def admit(self, tenant: Tenant) -> None:
        """The runner serves loaded models first, so whoever leaves here has no work waiting."""
        if tenant in self.tenants:
            self.tenants.remove(tenant)
            self.tenants.append(tenant)
            return
        while self.tenants and not self.fits(self._held_bytes + tenant.weight_bytes):
            self.tenants.pop(0).move_out(may_return=True)
        self.tenants.append(tenant)
        for other in self.tenants[:-1]:
            other.make_room()
        tenant.move_in()

    def release(self, may_return: bool = False) -> None:
        while self.tenants:
            self.tenants.pop().move_out(may_return)
        self._lock.close()
        self._locked = False


def _user() -> str:
    return str(os.getuid()) if hasattr(os, "getuid") else getpass.getuser()
