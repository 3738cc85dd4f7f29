"""All that differs between model families. It is read from a checkpoint's config, never from its name."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

# The kinds of layer that the fast path knows.
FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
SHARED = "dummy"  # transformers' name for a layer that reads an earlier layer's keys and values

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


def _by_crop_count(images: Any, _config: Any, _least: int | None, most: int | None) -> None:
    if most:
        crops = max(1, most // (images.size["height"] * images.size["width"]))
        images.max_crops = min(images.max_crops, crops)


def _by_token_budget(images: Any, _config: Any, _least: int | None, most: int | None) -> None:
    if most:
        tokens = most // (images.patch_size * images.pooling_kernel_size) ** 2
        images.max_soft_tokens = max((each for each in (140, 280, 560, 1120) if each <= tokens), default=70)


@dataclass(frozen=True)
class Family:
    """With no `bound`, a picture is simply scaled down before the processor sees it."""

    bound: PixelBound | None = None
    spatial_positions: bool = False  # rotary positions have a time, a row and a column
    bidirectional: tuple[str, ...] = ()  # the kinds of layer in which an image's tokens all see each other
    joint_images: bool = False  # there they also see those of the prompt's other images
    framed_images: bool = False  # the token on either side of an image comes from the vision encoder too
    least_side: int = 1  # in pixels; a smaller picture is padded
    adds_bos: bool = False  # its processor does, though its tokenizer does not
    empty_thought: str = "<think>\n\n</think>\n\n"
    answer_opening: str = ""  # what it writes between its thought and its answer
    patches_per_token: int = 4  # for the time estimate alone


_QWEN = Family(_by_area(), spatial_positions=True)
_SMOL = Family(_by_edge, patches_per_token=16)
_GLM = Family(
    _by_area(frames=2),
    spatial_positions=True,
    empty_thought="<think></think>\n",
    answer_opening="<|begin_of_box|>",
)

FAMILIES = {
    "gemma3": Family(bidirectional=(FULL, SLIDING), patches_per_token=16),  # every image is one 896 px tile
    "gemma4": Family(_by_token_budget, patches_per_token=9),
    "glm46v": _GLM,
    "glm4v": _GLM,
    "glm4v_moe": _GLM,
    "idefics3": _SMOL,
    "internvl": Family(_by_tile_count),
    "llava_onevision": Family(_by_grids, patches_per_token=1),
    "llava_onevision1_5": Family(_by_area()),
    "mistral3": Family(least_side=56),  # its encoder fails on a picture of one token
    "molmo2": Family(_by_crop_count, bidirectional=(FULL,), joint_images=True, adds_bos=True),
    "ovis2_5": Family(_by_area(), framed_images=True),
    "qwen2_5_vl": _QWEN,
    "qwen2_vl": _QWEN,
    "qwen3_5": _QWEN,
    "qwen3_5_moe": _QWEN,
    "qwen3_vl": _QWEN,
    "qwen3_vl_moe": _QWEN,
    "smolvlm": _SMOL,
}


def family_of(config: Any, tokenizer: Any, has_switch: bool) -> Family | None:
    family, text = FAMILIES.get(config.model_type), config.get_text_config()
    if family is None:
        return None
    if config.model_type == "gemma4" and text.use_bidirectional_attention == "vision":
        return replace(family, bidirectional=(SLIDING,))
    # GLM-4.1V, which always thinks, has the same type as its successors, which dropped this tag.
    if family is _GLM and not has_switch and "<answer>" in tokenizer.get_added_vocab():
        return replace(family, answer_opening="<answer>" + family.answer_opening)
    return family


def before_answer(family: Family, opened: str, thinks: bool) -> str:
    """What leads from the template's opening of a reply to the model's answer: a closed, empty thought."""
    begun = re.search(r"(<think>\s*)?(</think>\s*)?$", opened)
    assert begun is not None
    if not (begun[0] or thinks or family.answer_opening):
        return ""
    if family.empty_thought.startswith(begun[0]):
        return family.empty_thought.removeprefix(begun[0]) + family.answer_opening
    closing = "" if begun[2] else family.empty_thought[family.empty_thought.index("</think>") :]
    return closing + family.answer_opening
