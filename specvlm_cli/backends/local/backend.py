"""The backend for a Hub id or a folder. It imports torch only once a call is missing."""

import platform
from collections.abc import Generator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from specvlm_cli.backends.base import Backend, Batch, Resources
from specvlm_cli.backends.local.checkpoint import Checkpoint, weight_files
from specvlm_cli.configuration import has_nvidia_gpu
from specvlm_cli.errors import RowError, UsageError
from specvlm_cli.runtime.requests import Request
from specvlm_cli.runtime.store import key_of

if TYPE_CHECKING:
    from specvlm_cli.backends.local.blueprint import Blueprint
    from specvlm_cli.backends.local.engine import Engine
    from specvlm_cli.backends.local.hardware import Hardware
    from specvlm_cli.backends.local.weights import Weights

# Raise it when a change to the engine corrects its results: every local call is then computed again.
ENGINE_VERSION = 1


class LocalBackend(Backend):
    def __init__(self, model: str, resources: Resources) -> None:
        super().__init__(model, resources)
        self._checkpoint = Checkpoint(model, self.options.revision, resources.store)
        self._engine: Engine | None = None

    def identity(self) -> Mapping[str, object] | None:
        version, dtype = self._checkpoint.version(), self._dtype()
        if version is None or dtype is None:
            return None
        return {
            "engine": ENGINE_VERSION,
            "version": version,
            "dtype": dtype,
            "max_pixels": self.options.max_pixels,
            "min_pixels": self.options.min_pixels,
            "template": self.options.chat_template_kwargs,
        }

    def is_fetched(self) -> bool:
        return self._checkpoint.folder() is not None

    def check(self, kinds: frozenset[type[Request]]) -> None:
        _ = self._blueprint  # reading it is the check
        best_dtype = self._hardware.best_dtype
        if self._dtype() is None:
            self.resources.store.note(*self._machine(), fact=best_dtype)
        self._hardware.require_room(self.model, self._weights.size)

    def fetch(self) -> None:
        if not weight_files(self._checkpoint.fetch(weights=True)):
            raise UsageError(f"{self.model} has no weights in safetensors or PyTorch form")

    def wait_for_turn(self) -> None:
        self.resources.residency.claim(self._hardware.name, self._hardware.free_bytes)

    def pair_with(self, prophet: Backend) -> None:
        if not isinstance(prophet, LocalBackend):
            raise UsageError(f"{self.model} runs locally, so its prophet must too, not {prophet.model}")
        if prophet is self:
            return
        if not self._blueprint.shares_tokens_with(prophet._blueprint):
            raise UsageError(
                f"{self.model} and {prophet.model} have different tokenizers, so one cannot verify "
                "the other's tokens; choose a prophet of the same family"
            )
        self.wait_for_turn()
        residency = self.resources.residency
        needed = self._weights.size + prophet._weights.size
        if not residency.fits(needed):
            raise UsageError(
                f"{self.model} and {prophet.model} must stay loaded together, but their "
                f"{needed / 2**30:.1f} GiB leave too little of the device's "
                f"{residency.capacity / 2**30:.1f} GiB; "
                "choose a smaller or quantized prophet, or --prophet none"
            )

    def run(self, requests: Sequence[Request]) -> Generator[Batch]:
        if self._engine is None and (failures := _all_unreadable(requests)):
            yield failures
            return
        self.wait_for_turn()
        self.resources.residency.admit(self)
        assert self._engine is not None
        yield from self._engine.run(requests)

    # As a tenant of the device

    @property
    def weight_bytes(self) -> int:
        return self._weights.size_on_device(self.resources.residency.capacity)

    def move_in(self) -> None:
        from specvlm_cli.backends.local.fast import FastEngine
        from specvlm_cli.backends.local.plain import PlainEngine

        model = self._weights.on_device(self.resources.residency.capacity)
        if self._blueprint.is_fast:
            self._engine = FastEngine(model, self._blueprint, self.resources, key_of(self.identity()))
        else:
            self._engine = PlainEngine(model, self._blueprint, self.resources)
        self.resources.tally.model_loads += 1

    def move_out(self, may_return: bool) -> None:
        self._engine = None
        self._weights.leave_device(may_return)

    def make_room(self) -> None:
        if self._engine is not None:
            self._engine.make_room()

    def _dtype(self) -> str | None:
        """What `auto` meant on this machine is remembered, since only torch can tell."""
        return (
            self.options.dtype
            if self.options.dtype != "auto"
            else self.resources.store.recall(*self._machine())
        )

    def _machine(self) -> tuple[object, ...]:
        return "dtype", platform.machine(), has_nvidia_gpu(), self.resources.settings.device

    @cached_property
    def _hardware(self) -> "Hardware":
        from specvlm_cli.backends.local.hardware import Hardware

        return Hardware(self.resources.settings.device, self.resources.settings.device_memory)

    @cached_property
    def _blueprint(self) -> "Blueprint":
        settings = self.resources.settings
        folder = self._checkpoint.fetch(weights=False, update=self.model in settings.refresh)
        from specvlm_cli.backends.local.blueprint import Blueprint

        return Blueprint(self.model, folder, self.options, settings.trust_remote_code)

    @cached_property
    def _weights(self) -> "Weights":
        from specvlm_cli.backends.local.weights import Weights

        return Weights(self._blueprint, self._hardware, self._hardware.dtype(str(self._dtype())))


def _all_unreadable(requests: Sequence[Request]) -> Batch:
    """Failures are not cached, so without this a rerun would load every model for one broken picture."""
    failures: Batch = []
    for request in requests:
        try:
            for picture in request.pictures():
                picture.load()
        except RowError as error:
            failures.append((request, error))
        else:
            return []
    return failures
