"""Runs the model that a Hub id or a folder names. It imports torch only for a call that is not cached."""

import logging
from collections.abc import Generator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from specvlm_cli.backends.local.auto_dtype import AutoDtype
from specvlm_cli.backends.local.checkpoint.files import Checkpoint, weight_files
from specvlm_cli.backends.local.checkpoint.released_faults import (
    DROPPED_SCALES,
    IGNORED_LIMITS,
    released_faults,
)
from specvlm_cli.backends.local.meter import Meter
from specvlm_cli.backends.thinking import Thinking
from specvlm_cli.data.images import ImageRef
from specvlm_cli.data.rows.records import Compute
from specvlm_cli.errors import RowError, UsageError
from specvlm_cli.requests import Request, Result, key_of
from specvlm_cli.requests.backend import Backend, Batch, Forecast, Identity, Work
from specvlm_cli.requests.resources import Resources
from specvlm_cli.settings.layers import expects_card
from specvlm_cli.settings.licences import licence_notice

if TYPE_CHECKING:
    from specvlm_cli.backends.local.checkpoint.spec import ModelSpec
    from specvlm_cli.backends.local.device.fit import DeviceFit
    from specvlm_cli.backends.local.device.hardware import Hardware
    from specvlm_cli.backends.local.device.weights import Weights
    from specvlm_cli.backends.local.engine.base import Engine

# Raise it when a change to the engine corrects its results: every local call is then computed again.
ENGINE_VERSION = 1

logger = logging.getLogger(__name__)


class LocalBackend(Backend):
    def __init__(self, model: str, resources: Resources) -> None:
        super().__init__(model, resources)
        self._checkpoint = Checkpoint(model, self.options.revision, resources.store)
        self._auto_dtype = AutoDtype(resources.store, resources.settings.device)
        self._engine: Engine | None = None
        self._thinking: Thinking | None = None
        self._fits: dict[int, DeviceFit] = {}  # by the device's capacity

    def identity(self) -> Identity | None:
        version, dtype = self._checkpoint.version(), self._dtype()
        if version is None or dtype is None:
            return None
        # What is off by default is left out, so that a new option leaves stored keys valid.
        extras = {
            "quantize": self.options.quantize,
            "hub_kernels": self.resources.settings.hub_kernels,
            "corrected": self._was_misread(),
        }
        return {
            "engine": ENGINE_VERSION,
            "version": version,
            "dtype": dtype,
            "max_pixels": self.options.max_pixels,
            "min_pixels": self.options.min_pixels,
            "template": self.options.chat_template_kwargs,
        } | {name: value for name, value in extras.items() if value not in (None, False, "none")}

    @property
    def guesses_identity(self) -> bool:
        return self.options.dtype == "auto"

    def earlier_identities(self) -> list[Identity]:
        identity = self.identity()
        if identity is None or self.options.dtype != "auto":
            return []
        return [{**identity, "dtype": dtype} for dtype in self._auto_dtype.earlier()]

    def describe(self) -> dict[str, str | None]:
        dtypes = {str(identity["dtype"]) for identity in self.identities_used.values()}
        dtype = "+".join(sorted(dtypes)) or self._dtype()
        return {"commit": self._checkpoint.version(), "dtype": dtype, "engine": self.options.engine}

    def licence_notice(self) -> str | None:
        return licence_notice(self.model, self._checkpoint.card())

    def keyed_form(self, request: Request) -> Request:
        return self.thinking.keyed_form(request, self.options.chat_template_kwargs)

    @property
    def thinking(self) -> Thinking:
        if self._thinking is None:
            self._thinking = self._read_thinking()
        return self._thinking

    def is_fetched(self) -> bool:
        return self._checkpoint.folder() is not None

    def check(self, kinds: frozenset[type[Request]]) -> None:
        if self.options.vllm_args:
            logger.warning("%s runs on transformers, so its vllm_args do nothing", self.model)
        self._expected_fit.require_room()

    def forecast(self, images: Sequence[ImageRef]) -> Forecast:
        self._expected_fit.require_room()
        self._expected_fit.require_room_for([self._image_tokens(image) for image in images])
        return Forecast(self._checkpoint.download_bytes(), self._expected_fit.describe())

    def feature_bytes(self, image: ImageRef) -> int:
        if not self._spec.is_fast:  # the slow path keeps none
            return 0
        return self._spec.feature_bytes(self._image_tokens(image), self._expected_fit.dtype)

    def seconds_for(self, work: Work) -> float:
        fit = self._expected_fit  # first, so that a misspelt name needs no torch to fail
        from specvlm_cli.backends.local.device.duration import seconds_for

        store, identity = self.resources.store, key_of(self.identity())
        unseen = [image for image in work.unseen if not store.has_features(key_of(identity, image))]
        batch_size = self.resources.settings.batch_size
        return seconds_for(work._replace(unseen=unseen), fit, batch_size, self._image_tokens)

    def compute_of(self, request: Request, result: Result) -> Compute | None:
        return self._meter.compute_of(request, result)

    def fetch(self) -> None:
        files = weight_files(self._checkpoint.fetch(weights=True))
        if not files:
            raise UsageError(f"{self.model} has no weights in safetensors or PyTorch form")
        self._spec.file_bytes = sum(path.stat().st_size for path in files)
        self._fits.clear()

    def wait_for_turn(self) -> None:
        hardware = self._hardware
        self.resources.device_manager.claim(hardware.name, hardware.free_bytes, exclusive=hardware.is_card)

    def pair_with(self, prophet: Backend) -> None:
        if not isinstance(prophet, LocalBackend):
            raise UsageError(f"{self.model} runs locally, so its prophet must too, not {prophet.model}")
        if prophet.options.engine != self.options.engine:
            raise UsageError(f"{self.model} and its prophet {prophet.model} must have the same engine")
        if prophet is self:
            return
        if not self._spec.shares_tokens_with(prophet._spec):
            raise UsageError(
                f"{self.model} and {prophet.model} have different tokenizers, so one cannot verify "
                "the other's tokens; choose a prophet of the same family"
            )
        self._require_room_with(prophet)
        self.resources.device_manager.together = (self, prophet)

    def run(self, requests: Sequence[Request]) -> Generator[Batch]:
        if self._engine is None:
            failures = all_unreadable(requests)
            if failures:
                yield failures
                return
        self.wait_for_turn()
        self.resources.device_manager.admit(self)
        assert self._engine is not None
        yield from self._engine.run(requests)

    # The device manager uses these, to move the model on and off the device.

    @property
    def weight_bytes(self) -> int:
        return self._fit(self.resources.device_manager.capacity).on_device_bytes

    def move_in(self) -> None:
        from specvlm_cli.backends.local.engine.fast import FastEngine
        from specvlm_cli.backends.local.engine.plain import PlainEngine

        device_manager = self.resources.device_manager
        fit = self._fit(device_manager.capacity)
        if fit.is_offloaded:  # it needs the host memory that they sleep in
            device_manager.stop_sleeping()
        device_manager.stop_sleeping_if_crowded()
        model = self._weights.on_device(fit)
        if self._spec.is_fast:
            self._engine = FastEngine(model, self._spec, self.resources, key_of(self.identity()))
        else:
            self._engine = PlainEngine(model, self._spec, self.resources)
        self.resources.stats.model_loads += 1

    def move_out(self, may_return: bool) -> None:
        self._engine = None
        self._weights.leave_device(may_return)

    def make_room(self) -> None:
        if self._engine is not None:
            self._engine.make_room()

    def _require_room_with(self, prophet: "LocalBackend") -> None:
        self._expected_fit.require_room_with(prophet._expected_fit)

    def _read_thinking(self) -> Thinking:
        """Reads how the template treats thinking, and remembers it, as results outlive the model's files."""
        subject, store = ("thinking", self._checkpoint.version()), self.resources.store
        if known := store.recall(*subject):
            return Thinking(*known)
        folder = self._checkpoint.support_folder()
        thinking = Thinking.of(folder) if folder else None
        if thinking is None:
            return Thinking()
        store.note(*subject, fact=list(thinking))
        return thinking

    def _was_misread(self) -> bool:
        """Tells whether version 0.2 got wrong results from this model, and remembers it likewise."""
        subject, store = ("released faults", self._checkpoint.version()), self.resources.store
        faults = store.recall(*subject)
        if faults is None:
            folder = self._checkpoint.support_folder()
            faults = released_faults(folder) if folder else []
            if self.is_fetched():
                store.note(*subject, fact=faults)
        if IGNORED_LIMITS in faults and (self.options.max_pixels or self.options.min_pixels):
            return True
        return DROPPED_SCALES in faults and self.options.engine != "vllm"

    def _image_tokens(self, image: ImageRef) -> int:
        try:
            return self._spec.image_tokens(image.stated_size)
        except RowError:  # its row fails in its turn
            return 0

    def _fit(self, capacity: int) -> "DeviceFit":
        from specvlm_cli.backends.local.device.fit import DeviceFit

        if capacity not in self._fits:
            spec, hardware = self._spec, self._hardware
            if self.options.dtype == "auto":
                self._auto_dtype.learn(hardware.best_dtype)
            self._fits[capacity] = DeviceFit(spec, hardware, hardware.dtype(str(self._dtype())), capacity)
        return self._fits[capacity]

    @cached_property
    def _expected_fit(self) -> "DeviceFit":
        """Estimates how the model will fit, without waiting for its turn on the device."""
        _, hardware = self._spec, self._hardware  # with no card, a misspelt name needs no torch to fail
        free = self.resources.device_manager.measure(hardware.name, hardware.free_bytes)
        return self._fit(hardware.total_bytes() if free is None else free)

    def _dtype(self) -> str | None:
        return self._auto_dtype.current() if self.options.dtype == "auto" else self.options.dtype

    @cached_property
    def _hardware(self) -> "Hardware":
        from specvlm_cli.backends.local.device.hardware import Hardware

        return Hardware(self.resources.settings.device, self.resources.settings.device_memory)

    @cached_property
    def _spec(self) -> "ModelSpec":
        settings = self.resources.settings
        if expects_card(settings.device):
            _ = self._hardware  # which refuses a card that torch cannot use, before anything is fetched
        folder = self._checkpoint.fetch(weights=False, update=self.model in settings.refresh)
        from specvlm_cli.backends.local.checkpoint.spec import ModelSpec

        self._thinking = None  # the template may not have been there before
        spec = ModelSpec(self.model, folder, self.options, settings.trust_remote_code, settings.hub_kernels)
        if spec.is_quantized:
            missing = self._checkpoint.download_bytes()
            if missing is not None:
                spec.file_bytes = missing + sum(path.stat().st_size for path in weight_files(folder))
        return spec

    @cached_property
    def _meter(self) -> Meter:
        subject = self._checkpoint.version(), self.options.max_pixels, self.options.min_pixels
        return Meter(self.resources.store, subject, lambda: self._spec if self.is_fetched() else None)

    @cached_property
    def _weights(self) -> "Weights":
        from specvlm_cli.backends.local.device.weights import Weights

        return Weights()

    @property
    def engine(self) -> "Engine":
        """Gives the engine of a model that is loaded."""
        assert self._engine is not None
        return self._engine

    @property
    def fit(self) -> "DeviceFit":
        """Tells how the model fits the device, once it has had its turn."""
        return self._fit(self.resources.device_manager.capacity)


def all_unreadable(requests: Sequence[Request]) -> Batch:
    """Gives the failures if all requests have a broken image. These are not cached, so this spares a load."""
    failures: Batch = []
    for request in requests:
        try:
            for image in request.images():
                image.load()
        except RowError as error:
            failures.append((request, error))
        else:
            return []
    return failures
