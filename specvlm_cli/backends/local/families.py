"""All that differs between model families. It is read from a checkpoint's config, never from its name."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# Sets the processor (and the config, where the model reads it too) to keep within (min, max) pixels.
PixelBound = Callable[[Any, Any, int | None, int | None], None]


def _by_area(frames: int = 1) -> PixelBound:
    def bound(images: Any, _config: Any, least: int | None, most: int | None) -> None:
        longest = most * frames if most else images.size["longest_edge"]
        shortest = least * frames if least else images.size["shortest_edge"]
        images.size = type(images.size)(shortest_edge=min(shortest, longest // 2), longest_edge=longest)

    return bound


def _by_edge(images: Any, _config: Any, _least: int | None, most: int | None) -> None:
    if most:
        tile = images.max_image_size["longest_edge"]
        images.size = type(images.size)(longest_edge=max(1, math.isqrt(most) // tile) * tile)


def _by_tile_count(images: Any, _config: Any, _least: int | None, most: int | None) -> None:
    if most:
        tiles = max(1, most // (images.size["height"] * images.size["width"]))
        images.max_patches = min(images.max_patches, tiles)


def _by_grids(images: Any, config: Any, _least: int | None, most: int | None) -> None:
    if most:
        grids = images.image_grid_pinpoints
        fitting = [grid for grid in grids if math.prod(grid) <= most] or [min(grids, key=math.prod)]
        images.image_grid_pinpoints = config.image_grid_pinpoints = fitting


@dataclass(frozen=True)
class Family:
    """With no `bound`, a picture is simply scaled down before the processor sees it."""

    bound: PixelBound | None = None
    spatial_positions: bool = False  # rotary positions have a time, a row and a column
    bidirectional_images: bool = False  # an image's tokens all see each other
    answer_opening: str = ""  # what a model that always thinks writes between its thought and its answer


FAMILIES = {
    "gemma3": Family(bidirectional_images=True),  # every image is one 896 px tile
    "glm4v": Family(_by_area(frames=2), spatial_positions=True, answer_opening="\n<answer><|begin_of_box|>"),
    "idefics3": Family(_by_edge),
    "internvl": Family(_by_tile_count),
    "llava_onevision": Family(_by_grids),
    "llava_onevision1_5": Family(_by_area()),
    "ovis2_5": Family(_by_area()),
    "qwen2_5_vl": Family(_by_area(), spatial_positions=True),
    "qwen3_vl": Family(_by_area(), spatial_positions=True),
    "smolvlm": Family(_by_edge),
}


def family_of(config: Any) -> Family | None:
    """None where the fast path's own masks and cache may not suit the model."""
    text = config.get_text_config()
    layer_types = getattr(text, "layer_types", None)
    if layer_types is None:
        suitable = getattr(text, "sliding_window", None) is None
    else:
        suitable = set(layer_types) <= {"full_attention", "sliding_attention"}
    return FAMILIES.get(config.model_type) if suitable else None


def sliding_window(config: Any) -> int | None:
    text = config.get_text_config()
    return (
        int(text.sliding_window)
        if "sliding_attention" in (getattr(text, "layer_types", None) or ())
        else None
    )


def before_answer(family: Family, opened: str, thinks: bool) -> str:
    """What leads from the template's opening of a reply to the model's answer: a closed, empty thought."""
    if opened.rstrip().endswith("</think>"):
        return family.answer_opening
    if opened.rstrip().endswith("<think>"):
        return "</think>" + (family.answer_opening or "\n\n")
    if thinks or family.answer_opening:
        return "<think></think>" + (family.answer_opening or "\n")
    return ""
