"""The backend for a Hub id or a folder. It imports torch only once a call is missing."""

import logging
import platform
from collections.abc import Generator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from specvlm_cli.backends.base import Backend, Batch, Outlook, Resources, Work
from specvlm_cli.backends.local.checkpoint import Checkpoint, weight_files
from specvlm_cli.backends.local.thinking import Thinking
from specvlm_cli.configuration import has_nvidia_gpu
from specvlm_cli.data.pictures import Picture
from specvlm_cli.errors import RowError, UsageError
from specvlm_cli.runtime.requests import Request
from specvlm_cli.runtime.store import key_of

if TYPE_CHECKING:
    from specvlm_cli.backends.local.blueprint import Blueprint
    from specvlm_cli.backends.local.engine import Engine
    from specvlm_cli.backends.local.fit import Fit
    from specvlm_cli.backends.local.hardware import Hardware
    from specvlm_cli.backends.local.weights import Weights

# Raise it when a change to the engine corrects its results: every local call is then computed again.
ENGINE_VERSION = 1

logger = logging.getLogger(__name__)


class LocalBackend(Backend):
    def __init__(self, model: str, resources: Resources) -> None:
        super().__init__(model, resources)
        self._checkpoint = Checkpoint(model, self.options.revision, resources.store)
        self._engine: Engine | None = None
        self._thinking: Thinking | None = None
        self._fits: dict[int, Fit] = {}  # by the device's capacity

    def identity(self) -> Mapping[str, object] | None:
        version, dtype = self._checkpoint.version(), self._dtype()
        if version is None or dtype is None:
            return None
        # What is off by default is left out, so that keys from before it existed stay valid.
        extras = {"quantize": self.options.quantize, "hub_kernels": self.resources.settings.hub_kernels}
        return {
            "engine": ENGINE_VERSION,
            "version": version,
            "dtype": dtype,
            "max_pixels": self.options.max_pixels,
            "min_pixels": self.options.min_pixels,
            "template": self.options.chat_template_kwargs,
        } | {name: value for name, value in extras.items() if value not in (None, False, "none")}

    def key_parts(self, request: Request) -> tuple[object, ...]:
        if self._thinking is None:
            self._thinking = self._read_thinking()
        return self._thinking.key_parts(request, self.options.chat_template_kwargs)

    def is_fetched(self) -> bool:
        return self._checkpoint.folder() is not None

    def check(self, kinds: frozenset[type[Request]]) -> None:
        if self.options.vllm_args:
            logger.warning("%s runs on transformers, so its vllm_args do nothing", self.model)
        self._expected_fit.require_room()

    def outlook(self, pictures: Sequence[Picture]) -> Outlook:
        self._expected_fit.require_room()
        self._expected_fit.require_room_for([self._image_tokens(picture) for picture in pictures])
        return Outlook(self._checkpoint.download_bytes(), self._expected_fit.describe())

    def feature_bytes(self, picture: Picture) -> int:
        if not self._blueprint.is_fast:  # the slow path keeps none
            return 0
        return self._blueprint.feature_bytes(self._image_tokens(picture), self._expected_fit.dtype)

    def seconds_for(self, work: Work) -> float:
        from specvlm_cli.backends.local.duration import seconds_for

        fit, store, identity = self._expected_fit, self.resources.store, key_of(self.identity())
        unseen = [picture for picture in work.unseen if not store.has_features(key_of(identity, picture))]
        batch_size = self.resources.settings.batch_size
        return seconds_for(work._replace(unseen=unseen), fit, batch_size, self._image_tokens)

    def fetch(self) -> None:
        if not (files := weight_files(self._checkpoint.fetch(weights=True))):
            raise UsageError(f"{self.model} has no weights in safetensors or PyTorch form")
        self._blueprint.file_bytes = sum(path.stat().st_size for path in files)
        self._fits.clear()

    def wait_for_turn(self) -> None:
        self.resources.residency.claim(
            self._hardware.name, self._hardware.free_bytes, exclusive=self._hardware.is_card
        )

    def pair_with(self, prophet: Backend) -> None:
        if not isinstance(prophet, LocalBackend):
            raise UsageError(f"{self.model} runs locally, so its prophet must too, not {prophet.model}")
        if prophet.options.engine != self.options.engine:
            raise UsageError(f"{self.model} and its prophet {prophet.model} must have the same engine")
        if prophet is self:
            return
        if not self._blueprint.shares_tokens_with(prophet._blueprint):
            raise UsageError(
                f"{self.model} and {prophet.model} have different tokenizers, so one cannot verify "
                "the other's tokens; choose a prophet of the same family"
            )
        self._expected_fit.require_room_with(prophet._expected_fit)
        self.resources.residency.together = (self, prophet)

    def run(self, requests: Sequence[Request]) -> Generator[Batch]:
        if self._engine is None and (failures := all_unreadable(requests)):
            yield failures
            return
        self.wait_for_turn()
        self.resources.residency.admit(self)
        assert self._engine is not None
        yield from self._engine.run(requests)

    # As a tenant of the device

    @property
    def weight_bytes(self) -> int:
        return self._fit(self.resources.residency.capacity).on_device_bytes

    def move_in(self) -> None:
        from specvlm_cli.backends.local.fast import FastEngine
        from specvlm_cli.backends.local.plain import PlainEngine

        self.resources.residency.dismiss_sleepers()
        model = self._weights.on_device(self._fit(self.resources.residency.capacity))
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

    def _read_thinking(self) -> Thinking:
        """It is remembered, since results outlive the model's files."""
        subject, store = ("thinking", self._checkpoint.version()), self.resources.store
        if known := store.recall(*subject):
            return Thinking(*known)
        folder = self._checkpoint.support_folder()
        if (thinking := Thinking.of(folder) if folder else None) is None:
            return Thinking()
        store.note(*subject, fact=list(thinking))
        return thinking

    def _image_tokens(self, picture: Picture) -> int:
        from specvlm_cli.data.pixels import stated_size

        try:
            return self._blueprint.image_tokens(stated_size(picture))
        except RowError:  # its row fails in its turn
            return 0

    def _fit(self, capacity: int) -> "Fit":
        from specvlm_cli.backends.local.fit import Fit

        if capacity not in self._fits:
            blueprint, hardware = self._blueprint, self._hardware
            if self._dtype() is None:
                self.resources.store.note(*self._machine(), fact=hardware.best_dtype)
            self._fits[capacity] = Fit(blueprint, hardware, hardware.dtype(str(self._dtype())), capacity)
        return self._fits[capacity]

    @cached_property
    def _expected_fit(self) -> "Fit":
        """Told without waiting for the device."""
        _, hardware = self._blueprint, self._hardware  # a misspelt name fails before torch is imported
        free = self.resources.residency.measure(hardware.name, hardware.free_bytes)
        return self._fit(hardware.total_bytes() if free is None else free)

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

        self._thinking = None  # the template may not have been there before
        blueprint = Blueprint(
            self.model, folder, self.options, settings.trust_remote_code, settings.hub_kernels
        )
        if blueprint.is_quantized and (missing := self._checkpoint.download_bytes()) is not None:
            blueprint.file_bytes = missing + sum(path.stat().st_size for path in weight_files(folder))
        return blueprint

    @cached_property
    def _weights(self) -> "Weights":
        from specvlm_cli.backends.local.weights import Weights

        return Weights()


def all_unreadable(requests: Sequence[Request]) -> Batch:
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
