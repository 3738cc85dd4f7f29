"""Encodes each picture once per model, across stages and runs."""

import inspect
import math
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from PIL import Image, ImageOps
from transformers.modeling_outputs import BaseModelOutputWithPooling

from specvlm_cli.backends.base import Resources
from specvlm_cli.backends.local.blueprint import Blueprint
from specvlm_cli.data.pictures import Picture, Size
from specvlm_cli.data.pixels import within_area
from specvlm_cli.errors import NotFiniteError, RowError
from specvlm_cli.runtime.store import key_of

PICTURES_AHEAD = 2
MAX_ASPECT = 100  # some processors refuse 200
MAX_SLIVER = 32_768  # pixels long, so that padding cannot exhaust memory
TOKEN_SIDE = 32  # the largest among the families


@dataclass(frozen=True)
class Features:
    """What the language model needs of one picture. The tensors are on the host."""

    expansion: str  # the text that stands for it in a prompt
    tensors: dict[str, torch.Tensor]  # `embeddings`; in some families `grid` and `deepstack` too

    @property
    def token_count(self) -> int:
        return math.prod(self.tensors["embeddings"].shape[:-1])

    def part(self, first: int, last: int) -> "Features":
        """Those of its image tokens that a pass holds."""
        embeddings = self.tensors["embeddings"]
        tokens = embeddings.flatten(0, -2)[first:last]
        tensors = {"embeddings": tokens[None] if embeddings.ndim == 3 else tokens}
        if "deepstack" in self.tensors:
            tensors["deepstack"] = self.tensors["deepstack"][:, first:last]
        return Features("", tensors)

    def to_bytes(self) -> bytes:
        expansion = torch.tensor(list(self.expansion.encode()), dtype=torch.uint8)
        return safetensors.torch.save({**self.tensors, "expansion": expansion})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Features":
        tensors = safetensors.torch.load(content)
        return cls(tensors.pop("expansion").numpy().tobytes().decode(), tensors)


class Vision:
    def __init__(
        self, model: Any, blueprint: Blueprint, placeholder: str, identity: str, resources: Resources
    ) -> None:
        self._model = model
        self._blueprint = blueprint
        self._placeholder = placeholder
        self._identity = identity
        self._resources = resources
        self._threads = ThreadPoolExecutor(PICTURES_AHEAD)
        self._upcoming: deque[Picture] = deque()
        self._preprocessing: dict[Picture, Future[Any]] = {}

    def expect(self, pictures: Iterable[Picture]) -> None:
        """Those not yet encoded are decoded and preprocessed in threads, a little ahead of the model."""
        store = self._resources.store
        self._upcoming = deque(
            each for each in dict.fromkeys(pictures) if not store.has_features(self._key(each))
        )
        self._preprocessing.clear()
        self._look_ahead()

    def features(self, picture: Picture) -> Features:
        store = self._resources.store
        if content := store.features(self._key(picture)):
            with suppress(safetensors.SafetensorError):  # a file cut short by a power loss is made again
                return Features.from_bytes(content)
        started = self._preprocessing.pop(picture, None)
        self._look_ahead()
        features = self._encode(started.result() if started else self._preprocess(picture))
        self._resources.tally.vision_encodes += 1
        self._resources.tally.image_tokens += features.token_count
        if not features.tensors["embeddings"].isfinite().all():
            raise NotFiniteError(self._blueprint.name)
        store.add_features(self._blueprint.name, self._key(picture), features.to_bytes())
        return features

    def _key(self, picture: Picture) -> str:
        return key_of(self._identity, picture)

    def _look_ahead(self) -> None:
        while self._upcoming and len(self._preprocessing) < PICTURES_AHEAD:
            picture = self._upcoming.popleft()
            self._preprocessing[picture] = self._threads.submit(self._preprocess, picture)

    def _preprocess(self, picture: Picture) -> Any:
        image = fitted(picture, self._blueprint)
        try:
            return self._blueprint.processor(
                text=[self._placeholder], images=[[image]], add_special_tokens=False, return_tensors="pt"
            )
        except ValueError as error:
            raise RowError(
                f"{self._blueprint.name} cannot take this {image.width}x{image.height} image: {error}"
            ) from error

    def _encode(self, inputs: Any) -> Features:
        encoder = self._model.base_model.get_image_features
        wanted = inspect.signature(encoder).parameters
        on_device = inputs.to(self._model.device, self._model.dtype)
        output = encoder(
            **{name: value for name, value in on_device.items() if name in wanted}, return_dict=True
        )
        pooled = output.pooler_output
        embeddings = pooled if isinstance(pooled, torch.Tensor) else pooled[0]  # (tiles, T, H) or (T, H)
        tensors = {"embeddings": embeddings}
        if "image_grid_thw" in inputs:
            tensors["grid"] = inputs["image_grid_thw"]
        if deepstack := getattr(output, "deepstack_features", None):
            tensors["deepstack"] = torch.stack([layer[0] for layer in deepstack])  # (layers, T, H)
        ids = inputs["input_ids"][0, int(self._blueprint.family.adds_bos) :]
        expansion = self._blueprint.processor.tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        return Features(expansion, {name: tensor.cpu().contiguous() for name, tensor in tensors.items()})


def encoder_output(images: list[Features], device: torch.device) -> dict[str, Any]:
    """Stored features, as the arguments with which a model skips its vision encoder."""
    embeddings = [image.tensors["embeddings"].to(device) for image in images]
    pooled: Any = torch.cat(embeddings, dim=1) if embeddings[0].ndim == 3 else embeddings
    output = BaseModelOutputWithPooling(pooler_output=pooled)
    if "deepstack" in images[0].tensors:
        output["deepstack_features"] = list(
            zip(*(image.tensors["deepstack"].to(device) for image in images), strict=True)
        )
    return {"mm_encoder_outputs": {"image": output}}


def fitted(picture: Picture, blueprint: Blueprint) -> Image.Image:
    """A sliver is padded with white at its right or bottom, which keeps every coordinate."""
    image, budget = picture.load(), blueprint.options.max_pixels
    aspect = _longest_aspect(budget)
    if max(image.size) > aspect * min(image.size):
        image = image.reduce(math.ceil(max(image.size) / MAX_SLIVER))
        image = _padded(image, math.ceil(max(image.size) / aspect))
    if budget and not blueprint.family.bound:
        image = within_area(image, budget)
    return _padded(image, blueprint.family.least_side)


def is_fitted(size: Size, blueprint: Blueprint) -> bool:
    """Whether `fitted` leaves a picture of this size as it is."""
    budget, family = blueprint.options.max_pixels, blueprint.family
    is_within = family.bound is not None or math.prod(size) <= (budget or math.inf)
    return is_within and family.least_side <= min(size) and max(size) <= _longest_aspect(budget) * min(size)


def _longest_aspect(budget: int | None) -> int:
    return min(MAX_ASPECT, max(1, budget // TOKEN_SIDE**2)) if budget else MAX_ASPECT


def _padded(image: Image.Image, least_side: int) -> Image.Image:
    if min(image.size) >= least_side:
        return image
    right, bottom = (max(0, least_side - side) for side in image.size)
    return ImageOps.expand(image, (0, 0, right, bottom), "white")
