"""Brings a model's weights onto the device, and takes them off again."""

import logging
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoModelForImageTextToText

from specvlm_cli.backends.local import cpu
from specvlm_cli.backends.local.blueprint import Blueprint
from specvlm_cli.backends.local.hardware import Hardware, host_free_bytes, return_memory

OFFLOAD_ABOVE = 0.9  # of the card
ON_CARD_WHEN_OFFLOADED = 0.6

logger = logging.getLogger(__name__)


class Weights:
    def __init__(self, blueprint: Blueprint, hardware: Hardware, dtype: torch.dtype) -> None:
        self._blueprint = blueprint
        self._device = hardware.device
        self._dtype = dtype
        self._model: Any = None
        self._movable = False

    def on_device(self, capacity: int, size: int) -> Any:
        if self._model is not None:
            return self._model.to(self._device)
        blueprint = self._blueprint
        offloaded = self._device.type == "cuda" and size > OFFLOAD_ABOVE * capacity
        with blueprint.explained():
            self._model = AutoModelForImageTextToText.from_pretrained(
                blueprint.folder,
                config=blueprint.config,
                dtype=self._dtype,
                trust_remote_code=blueprint.trust_remote_code,
                **(self._offloading(capacity) if offloaded else {"device_map": {"": self._device}}),
            ).eval()
        if self._device.type == "cpu":
            cpu.speed_up(self._model)
        self._movable = self._device.type == "cuda" and not offloaded and not blueprint.is_quantized
        return self._model

    def leave_device(self, size: int) -> None:
        """Parks the weights in host memory where there is room, which is faster to return from than disk."""
        if self._movable and host_free_bytes() > 2 * size:
            self._model.to("cpu")
        else:
            self._model = None
        return_memory()

    def _offloading(self, capacity: int) -> dict[str, Any]:
        on_card, on_host = int(ON_CARD_WHEN_OFFLOADED * capacity), int(0.8 * host_free_bytes())
        logger.warning(
            "%s is larger than the card, so part of it is offloaded, which is slow", self._blueprint.name
        )
        memory = {self._device.index: on_card, "cpu": on_host}
        # What fits neither is read in place from the safetensors files, so the folder stays nearly empty.
        return {"device_map": "auto", "max_memory": memory, "offload_folder": self._scratch.name}

    @cached_property
    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="specvlm-offload-")
