"""Small random checkpoints with each family's real model and processor classes, built offline.

Tile sizes and pixel limits are the published ones. Tile-based families get larger patches, so fewer tokens.
"""

from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import torch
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


def build(family: str, folder: Path, seed: int = 0) -> Path:
    """Save a float32 checkpoint of the model type `family` in `folder`; the seed decides its weights."""
    recipe = RECIPES[family]()
    tokenizer = recipe.processor.tokenizer
    ends = tokenizer.convert_tokens_to_ids(recipe.ends)
    ids = {
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": ends,
        "pad_token_id": tokenizer.pad_token_id,
    }
    config = hf.AutoConfig.for_model(
        family,
        text_config=TEXT | ids | {"vocab_size": len(tokenizer) + recipe.vocab_padding} | recipe.text,
        vision_config=dict(recipe.vision),
        tie_word_embeddings=False,  # a random model with tied embeddings repeats its last token
        **{name: tokenizer.convert_tokens_to_ids(token) for name, token in recipe.token_ids.items()},
        **recipe.config,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = hf.AutoModelForImageTextToText.from_config(config, dtype=torch.float32)
        randomise(model, printable_ids(tokenizer), ends[0])
    model.generation_config = hf.GenerationConfig(**ids, **recipe.generation)
    model.save_pretrained(folder)
    recipe.processor.save_pretrained(folder)
    return folder


@torch.no_grad()
def randomise(model, words, end):
    """Draw weights large enough for image, prompt and positions to matter.

    The model says only `words` and, rarely, `end`: every other token's logit is 0.
    """
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.normal_(std=weight[0].numel() ** -0.5)
        # Sharp attention: an even average over the image would drown the text.
        if name.endswith("q_proj.weight"):
            weight *= 2.5
        elif name.endswith("q_norm.weight"):
            weight += 2
        elif name.endswith(("visual_tokenizer.norm.weight", "visual_embeddings_table.weight")):
            weight *= 8  # Ovis mixes visual words by a softmax; a flat one makes all patches alike
    embedding = model.get_input_embeddings()
    embedding.weight.normal_(std=1 / float(getattr(embedding, "embed_scale", 1)))
    head = model.get_output_embeddings().weight  # (vocab, width)
    head.zero_()
    head[words] = torch.randn(len(words), WIDTH) * 3 / WIDTH**0.5
    head[end] = torch.randn(WIDTH) * 1.5 / WIDTH**0.5


def printable_ids(tokenizer):
    texts = (tokenizer.decode([token]) for token in range(tokenizer.vocab_size))
    return [token for token, text in enumerate(texts) if text.isascii() and text.isprintable()]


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


def smol_recipe(processor_class, image_processor_class, **parts):
    cells = [f"<row_{row}_col_{column}>" for row, column in product(range(1, 7), repeat=2)]
    special = ["<|im_start|>", "<image>", "<fake_token_around_image>", "<global-img>", *cells]
    processor = processor_class(
        image_processor=image_processor_class(
            size={"longest_edge": 2048}, max_image_size={"longest_edge": 512}
        ),
        tokenizer=byte_tokenizer(special, eos="<end_of_utterance>", pad="<|im_end|>"),
        image_seq_len=16,
        chat_template=template(
            "<image>",
            turn="m.role | capitalize ~ (':' if content.startswith('<image>') else ': ')"
            r" ~ content ~ '<end_of_utterance>\n'",
            reply="'Assistant:'",
            opening="'<|im_start|>'",
        ),
        **parts,
    )
    processor.tokenizer.bos_token = "<|im_start|>"  # written by the template, never by the tokenizer
    vision = VISION | {"image_size": 512, "patch_size": 32}
    ids = {"image_token_id": "<image>"}
    return Recipe(
        processor, {"model_type": "llama"}, vision, ids, ["<end_of_utterance>"], {"scale_factor": 4}
    )


def smolvlm():
    return smol_recipe(
        hf.SmolVLMProcessor, hf.SmolVLMImageProcessor, video_processor=hf.SmolVLMVideoProcessor()
    )


def idefics3():
    return smol_recipe(hf.Idefics3Processor, hf.Idefics3ImageProcessor)


def qwen2_5_vl():
    processor = hf.Qwen2_5_VLProcessor(
        image_processor=hf.Qwen2VLImageProcessor(size=areas(3136, 12_845_056)),
        video_processor=hf.Qwen2VLVideoProcessor(),
        tokenizer=qwen_tokenizer(),
        chat_template=chatml(QWEN_IMAGE, default_system=True),
    )
    vision = GRID_VISION | {"fullatt_block_indexes": [1]}
    generation = {"do_sample": True, "top_k": 1, "repetition_penalty": 1.05}
    return Recipe(
        processor, mrope([2, 3, 3]), vision, QWEN_IDS, QWEN_ENDS, generation=generation, vocab_padding=46
    )


def qwen3_vl():
    processor = hf.Qwen3VLProcessor(
        image_processor=hf.Qwen2VLImageProcessor(size=areas(65_536, 16_777_216), patch_size=16),
        video_processor=hf.Qwen3VLVideoProcessor(),
        tokenizer=qwen_tokenizer(TOOL_TAGS + THINK_TAGS),
        chat_template=chatml(QWEN_IMAGE),
    )
    vision = GRID_VISION | {"deepstack_visual_indexes": [0, 1], "num_position_embeddings": 64}
    return Recipe(processor, mrope([4, 2, 2], mrope_interleaved=True), vision, QWEN_IDS, QWEN_ENDS)


def internvl():
    processor = hf.InternVLProcessor(
        image_processor=hf.GotOcr2ImageProcessor(size=square(448), max_patches=12),
        video_processor=hf.InternVLVideoProcessor(),
        tokenizer=qwen_tokenizer(
            start_image_token="<img>",
            end_image_token="</img>",
            context_image_token="<IMG_CONTEXT>",
            video_token="<video>",
        ),
        image_seq_length=16,
        chat_template=chatml("<IMG_CONTEXT>\n"),
    )
    vision = VISION | {"image_size": 448, "patch_size": 56}
    ids = {"image_token_id": "<IMG_CONTEXT>"}
    return Recipe(processor, {"model_type": "qwen2"}, vision, ids, QWEN_ENDS, {"image_seq_length": 16})


def glm4v():
    ids = {
        "image_token_id": "<|image|>",
        "video_token_id": "<|video|>",
        "image_start_token_id": "<|begin_of_image|>",
        "image_end_token_id": "<|end_of_image|>",
        "video_start_token_id": "<|begin_of_video|>",
        "video_end_token_id": "<|end_of_video|>",
    }
    ends = ["<|user|>", "<|endoftext|>", "<|observation|>"]
    special = ["[gMASK]", "<sop>", "<|system|>", "<|assistant|>", "<|begin_of_box|>", "<|end_of_box|>"]
    plain = [*THINK_TAGS, "<answer>", "</answer>"]
    processor = hf.Glm4vProcessor(
        image_processor=hf.Glm4vImageProcessor(size=areas(12_544, 9_633_792)),
        video_processor=hf.Glm4vVideoProcessor(),
        tokenizer=byte_tokenizer([*special, *ends, *ids.values()], plain, eos=ends[1], pad=ends[1]),
        chat_template=template(
            "<|begin_of_image|><|image|><|end_of_image|>",
            # As in the published template, only a user's turn may be a list of parts.
            turn=r"'<|' ~ m.role ~ '|>\n' ~ (content if m.role == 'user' else m.content)",
            reply=r"'<|assistant|>\n'",
            opening="'[gMASK]<sop>'",
        ),
    )
    return Recipe(processor, mrope([2, 1, 1], partial_rotary_factor=0.5), GRID_VISION, ids, ends)


def ovis2_5():
    named = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"} | {
        f"{kind}_{edge}_token": f"<ovis_{kind}_{edge}>"
        for kind in ("image", "video")
        for edge in ("start", "end")
    }
    no_thinking = r"'<think>\n\n</think>\n\n' if enable_thinking is false"
    processor = hf.Ovis2_5Processor(
        image_processor=hf.Ovis2_5ImageProcessor(),
        video_processor=hf.Ovis2_5VideoProcessor(),
        tokenizer=qwen_tokenizer(TOOL_TAGS + THINK_TAGS, **named),
        chat_template=chatml("<|image_pad|>\n", after_reply=no_thinking),
    )
    ids = {f"{name}_id": token for name, token in named.items()}
    return Recipe(processor, {"model_type": "qwen3"}, VISION | {"vocab_size": 64}, ids, QWEN_ENDS)


def llava_onevision():
    processor = hf.LlavaOnevisionProcessor(
        image_processor=hf.LlavaOnevisionImageProcessor(),
        video_processor=hf.LlavaOnevisionVideoProcessor(),
        tokenizer=qwen_tokenizer([], image_token="<image>", video_token="<video>"),
        num_image_tokens=36,
        vision_feature_select_strategy="full",
        chat_template=template(
            "<image>\n",
            turn="'<|im_start|>' ~ m.role ~ ' ' ~ content ~ '<|im_end|>'",
            reply=r"'<|im_start|>assistant\n'",
        ),
    )
    vision = SIGLIP | {"image_size": 384, "patch_size": 64}
    ids = {"image_token_index": "<image>", "video_token_index": "<video>"}
    return Recipe(processor, {"model_type": "qwen2"}, vision, ids, QWEN_ENDS)


def llava_onevision1_5():
    processor = hf.Exaone4_5_Processor(  # the class that transformers registers for this family
        image_processor=hf.Qwen2VLImageProcessor(size=areas(3136, 3_240_000), temporal_patch_size=1),
        video_processor=hf.Qwen2VLVideoProcessor(temporal_patch_size=1),
        tokenizer=qwen_tokenizer(
            TOOL_TAGS + THINK_TAGS, image_token="<|image_pad|>", video_token="<|video_pad|>"
        ),
        chat_template=chatml(QWEN_IMAGE, default_system=True),
    )
    return Recipe(processor, {"model_type": "qwen3"}, GRID_VISION, QWEN_IDS, QWEN_ENDS)


def gemma3():
    named = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    }
    system = r"(render(messages[0]) ~ '\n\n' if loop.index == 2 and messages[0].role == 'system')"
    processor = hf.Gemma3Processor(
        image_processor=hf.Gemma3ImageProcessor(size=square(896)),
        tokenizer=byte_tokenizer(
            ["<start_of_turn>", "<end_of_turn>"], eos="<eos>", pad="<pad>", bos="<bos>", **named
        ),
        image_seq_length=16,
        chat_template=template(
            "<start_of_image>",
            turn=rf"'<start_of_turn>' ~ m.role | replace('assistant', 'model') ~ '\n' ~ {system}"
            r" ~ content | trim ~ '<end_of_turn>\n' if m.role != 'system'",
            reply=r"'<start_of_turn>model\n'",
            opening="bos_token",
        ),
    )
    layers = ["sliding_attention", "full_attention"]
    text = {"layer_types": layers, "sliding_window": 16, "query_pre_attn_scalar": 16}
    vision = SIGLIP | {"image_size": 896, "patch_size": 112}
    ids = {f"{name}_index": token for name, token in named.items()}
    return Recipe(processor, text, vision, ids, ["<end_of_turn>", "<eos>"], {"mm_tokens_per_image": 16})


def llava():
    processor = hf.LlavaProcessor(
        image_processor=hf.CLIPImageProcessor(size={"shortest_edge": 336}, crop_size=square(336)),
        tokenizer=byte_tokenizer(["<image>"], eos="</s>", pad="<pad>", bos="<s>"),
        patch_size=56,
        num_additional_image_tokens=1,
        vision_feature_select_strategy="default",
        chat_template=template(
            "<image>\n",
            turn="(m.role | upper ~ ': ' if m.role != 'system') ~ content ~ ' '",
            reply="'ASSISTANT:'",
        ),
    )
    vision = VISION | {"model_type": "clip_vision_model", "image_size": 336, "patch_size": 56}
    ids = {"image_token_index": "<image>"}
    return Recipe(processor, {"model_type": "llama"}, vision, ids, ["</s>"], {"image_seq_length": 36})


RECIPES = {
    recipe.__name__: recipe
    for recipe in (
        smolvlm,
        idefics3,
        qwen2_5_vl,
        qwen3_vl,
        internvl,
        glm4v,
        ovis2_5,
        llava_onevision,
        llava_onevision1_5,
        gemma3,
        llava,
    )
}
FAMILIES = tuple(RECIPES)
