"""All of a checkpoint but its weights: enough to refuse a model before any is loaded."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForImageTextToText,
    AutoProcessor,
)
from transformers.quantizers.auto import AutoHfQuantizer

from specvlm_cli.backends.local.checkpoint import weight_files
from specvlm_cli.backends.local.families import Family, family_of
from specvlm_cli.errors import SpecvlmError, UsageError
from specvlm_cli.settings import ModelSettings

logger = logging.getLogger(__name__)


class Blueprint:
    def __init__(self, name: str, folder: Path, options: ModelSettings, trust_remote_code: bool) -> None:
        self.name = name
        self.folder = folder
        self.options = options
        self.trust_remote_code = trust_remote_code
        with self.explained():
            self.config = self._read_config()
            if self.is_quantized:  # names the library to install, which loading would do only hours later
                AutoHfQuantizer.from_config(self.config.quantization_config).validate_environment(
                    device_map=None
                )
            self.processor: Any = AutoProcessor.from_pretrained(folder, trust_remote_code=trust_remote_code)
        if not getattr(self.processor, "chat_template", None) or not hasattr(
            self.processor, "image_processor"
        ):
            raise UsageError(
                f"{name} lacks a chat template or an image processor; choose an instruction-tuned VLM"
            )
        known = family_of(self.config)
        self.is_fast = known is not None
        self.family = known or Family()
        if self.family.bound:
            self.family.bound(
                self.processor.image_processor, self.config, options.min_pixels, options.max_pixels
            )
        if not self.is_fast:
            kind = self.config.model_type
            logger.warning(
                "%s is of an unknown family (%s), so it takes the slow path: one call at a time", name, kind
            )

    @cached_property
    def context_length(self) -> int:
        return int(getattr(self.config.get_text_config(), "max_position_embeddings", None) or 1 << 30)

    def weight_bytes(self, dtype: torch.dtype) -> int:
        """From the config, so it is known before the download. Until then a quantized size is a floor."""
        if not self.is_quantized:
            return self._parameter_count * dtype.itemsize
        return sum(path.stat().st_size for path in weight_files(self.folder)) or self._parameter_count // 2

    @property
    def is_quantized(self) -> bool:
        return getattr(self.config, "quantization_config", None) is not None

    def shares_tokens_with(self, other: "Blueprint") -> bool:
        """Drafts are cut at control tokens, so only the ordinary ones must agree."""
        return self._ordinary_tokens() == other._ordinary_tokens()

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except SpecvlmError:
            raise
        except Exception as error:  # transformers raises many kinds on a bad checkpoint
            reason = " ".join(str(error).split())[:300]
            raise UsageError(f"cannot load {self.name}: {reason}") from error

    @cached_property
    def _parameter_count(self) -> int:
        with self.explained(), torch.device("meta"):
            skeleton = AutoModelForImageTextToText.from_config(
                deepcopy(self.config), trust_remote_code=self.trust_remote_code
            )
        return int(skeleton.num_parameters())

    def _ordinary_tokens(self) -> dict[str, int]:
        tokenizer = self.processor.tokenizer
        added = tokenizer.get_added_vocab()
        return {token: id for token, id in tokenizer.get_vocab().items() if token not in added}

    def _read_config(self) -> Any:
        path = self.folder / "config.json"
        if not path.exists():
            raise UsageError(f"{self.name} has no config.json, so it is not a transformers checkpoint")
        stated = json.loads(path.read_bytes())
        if (
            "auto_map" in stated
            and stated.get("model_type") not in CONFIG_MAPPING
            and not self.trust_remote_code
        ):
            raise UsageError(
                f"{self.name} comes with its own code; read it, then allow it with --trust-remote-code"
            )
        config = AutoConfig.from_pretrained(self.folder, trust_remote_code=self.trust_remote_code)
        has_own_class = "AutoModelForImageTextToText" in stated.get("auto_map", {})
        if type(config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not has_own_class:
            raise UsageError(
                f"{self.name} is text-only, or no VLM to transformers (its type is {config.model_type})"
            )
        return config
