"""What recipes are made of: sizes, tokenizers and chat templates."""

from dataclasses import dataclass, field

import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

WIDTH = 64
TEXT = {
    "hidden_size": WIDTH,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 32768,
}
VISION = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
GRID_VISION = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "depth": 2,
    "num_heads": 2,
    "out_hidden_size": WIDTH,
}
SIGLIP = VISION | {"model_type": "siglip_vision_model", "vision_use_head": False}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
# Ġ is a space and Ċ a newline: as in real vocabularies, tokens can span the joins of a prompt.
MERGES = [tuple(pair.split()) for pair in ("Ġ t", "h e", "Ġt he", "i n", "e r", "a n", "Ġ a", "e s", "Ċ Ċ")]

QWEN_SPECIAL = ["<|im_start|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
QWEN_ENDS = ["<|im_end|>", "<|endoftext|>"]
QWEN_IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"
QWEN_IDS = {
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
}
TOOL_TAGS = ["<tool_call>", "</tool_call>"]
THINK_TAGS = ["<think>", "</think>"]


@dataclass
class Recipe:
    processor: hf.ProcessorMixin
    text: dict  # what the text config adds to TEXT
    vision: dict
    token_ids: dict  # config field -> the token whose id it holds
    ends: list  # the tokens that stop generation
    config: dict = field(default_factory=dict)
    generation: dict = field(default_factory=dict)
    vocab_padding: int = 0
    model_type: str = ""  # where it is not the recipe's name


def byte_tokenizer(special, plain=(), *, eos, pad, bos=None, **named):
    """Byte-level BPE. `plain` tokens are added but not special; `named` ones become attributes."""
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) + ["".join(pair) for pair in MERGES]
    core = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, MERGES))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens([pad, eos, *special, *named.values()])
    core.add_tokens(list(plain))
    if bos:
        core.add_special_tokens([bos])
        core.post_processor = processors.TemplateProcessing(
            single=f"{bos} $A", special_tokens=[(bos, core.token_to_id(bos))]
        )
    return hf.TokenizersBackend(
        tokenizer_object=core, bos_token=bos, eos_token=eos, pad_token=pad, extra_special_tokens=named
    )


def qwen_tokenizer(plain=TOOL_TAGS, **named):
    return byte_tokenizer(QWEN_SPECIAL, plain, eos="<|im_end|>", pad="<|endoftext|>", **named)


def template(image, turn, reply, opening=""):
    """A chat template from Jinja expressions; `turn` sees the message `m` and its rendered `content`."""
    return (
        "{% macro render(m) %}{% if m.content is string %}{{ m.content }}{% else %}"
        "{% for part in m.content %}"
        f"{{{{ part.text if part.type == 'text' else {image!r} }}}}"
        "{% endfor %}{% endif %}{% endmacro %}"
        f"{{{{ {opening or repr('')} }}}}"
        f"{{% for m in messages %}}{{% set content = render(m) %}}{{{{ {turn} }}}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {reply} }}}}{{% endif %}}"
    )


def chatml(image, default_system=False, after_reply="''"):
    system = r"'<|im_start|>system\nYou are helpful.<|im_end|>\n' if messages[0].role != 'system'"
    return template(
        image,
        turn=r"'<|im_start|>' ~ m.role ~ '\n' ~ content ~ '<|im_end|>\n'",
        reply=rf"'<|im_start|>assistant\n' ~ ({after_reply})",
        opening=system if default_system else "",
    )


def areas(least, most):
    return {"shortest_edge": least, "longest_edge": most}


def square(side):
    return {"height": side, "width": side}


def mrope(section, **more):
    return {
        "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": section, **more}
    }
