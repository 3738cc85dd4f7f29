"""Brings a model's weights onto the device, and takes them off again."""

import logging
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Any
from weakref import WeakSet

import torch
from transformers import AutoModelForImageTextToText

from specvlm_cli.backends.local import cpu
from specvlm_cli.backends.local.blueprint import Blueprint
from specvlm_cli.backends.local.hardware import Hardware, host_free_bytes, return_memory
from specvlm_cli.errors import UsageError

OFFLOAD_ABOVE = 0.9  # of the card
ON_CARD_WHEN_OFFLOADED = 0.6

logger = logging.getLogger(__name__)

_parked: WeakSet["Weights"] = WeakSet()


class Weights:
    def __init__(self, blueprint: Blueprint, hardware: Hardware, dtype: torch.dtype) -> None:
        self._blueprint = blueprint
        self._device = hardware.device
        self._dtype = dtype
        self._model: Any = None
        self._movable = False

    @property
    def size(self) -> int:
        return self._blueprint.weight_bytes(self._dtype)

    def size_on_device(self, capacity: int) -> int:
        offloaded = self._device.type == "cuda" and self.size > OFFLOAD_ABOVE * capacity
        return int(ON_CARD_WHEN_OFFLOADED * capacity) if offloaded else self.size

    def on_device(self, capacity: int) -> Any:
        if self in _parked:
            _parked.remove(self)
            return self._model.to(self._device)
        blueprint, share = self._blueprint, self.size_on_device(capacity)
        with blueprint.explained():
            loaded: Any = AutoModelForImageTextToText.from_pretrained(
                blueprint.folder,
                config=blueprint.config,
                dtype=self._dtype,
                trust_remote_code=blueprint.trust_remote_code,
                output_loading_info=True,
                **(self._offloading(share) if share < self.size else {"device_map": {"": self._device}}),
            )
        model, report = loaded
        if missing := report["missing_keys"]:  # transformers would fill them with random numbers
            raise UsageError(f"{blueprint.name} lacks {len(missing)} of its weights, such as {min(missing)}")
        if self._device.type == "cpu":
            cpu.speed_up(model)
        self._movable = self._device.type == "cuda" and share == self.size and not blueprint.is_quantized
        self._model = model.eval()
        return self._model

    def leave_device(self, may_return: bool) -> None:
        """Parks the weights in host memory where there is room, which is faster to return from than disk."""
        if may_return and self._movable and self._model is not None and host_free_bytes() > 2 * self.size:
            self._model.to("cpu")
            _parked.add(self)
        else:
            self._model = None
        return_memory()

    def _offloading(self, on_card: int) -> dict[str, Any]:
        name = self._blueprint.name
        logger.warning("%s is larger than the card, so part of it is offloaded, which is slow", name)
        while _parked:  # it needs host memory more than they do
            _parked.pop().leave_device(may_return=False)
        memory = {self._device.index: on_card, "cpu": int(0.8 * host_free_bytes())}
        # What fits neither is read in place from the safetensors files, so the folder stays nearly empty.
        return {"device_map": "auto", "max_memory": memory, "offload_folder": self._scratch.name}

    @cached_property
    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="specvlm-offload-")
