"""The families whose tokens have positions in one dimension."""

from itertools import product

import transformers as hf

from tests.support.checkpoints.parts import (
    GRID_VISION,
    QWEN_ENDS,
    QWEN_IDS,
    QWEN_IMAGE,
    SIGLIP,
    THINK_TAGS,
    TOOL_TAGS,
    VISION,
    WIDTH,
    Recipe,
    areas,
    byte_tokenizer,
    chatml,
    qwen_tokenizer,
    square,
    template,
)


def smol_recipe(processor_class, image_processor_class, **parts):
    cells = [f"<row_{row}_col_{column}>" for row, column in product(range(1, 7), repeat=2)]
    special = ["<|im_start|>", "<image>", "<fake_token_around_image>", "<global-img>", *cells]
    processor = processor_class(
        image_processor=image_processor_class(
            size={"longest_edge": 1024}, max_image_size={"longest_edge": 512}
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


def gemma4_recipe(text, vision, after_reply="''"):
    named = {
        "boi_token": "<|image>",
        "eoi_token": "<image|>",
        "image_token": "<|image|>",
        "boa_token": "<|audio>",
        "eoa_token": "<audio|>",
        "audio_token": "<|audio|>",
    }
    special = ["<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", "<|video|>"]
    # Thinking is asked for in the system turn, which is made up if there is none.
    think = r"('<|think|>\n' if enable_thinking is true and m.role == 'system')"
    system = (
        r"('<|turn>system\n<|think|>\n<turn|>\n' if enable_thinking is true and messages[0].role != 'system')"
    )
    processor = hf.Gemma4Processor(
        feature_extractor=hf.Gemma4AudioFeatureExtractor(),
        image_processor=hf.Gemma4ImageProcessor(),
        video_processor=hf.Gemma4VideoProcessor(),
        tokenizer=byte_tokenizer(special, eos="<eos>", pad="<pad>", bos="<bos>", **named),
        chat_template=template(
            "<|image|>",
            turn=rf"'<|turn>' ~ m.role | replace('assistant', 'model') ~ '\n' ~ {think}"
            r" ~ content | trim ~ '<turn|>\n'",
            reply=rf"'<|turn>model\n' ~ ({after_reply})",
            opening=f"bos_token ~ {system}",
        ),
    )
    text = text | {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": 16,
        "global_head_dim": 32,
        "final_logit_softcapping": 30.0,
        "vocab_size_per_layer_input": len(processor.tokenizer),
    }
    vision = VISION | {"num_key_value_heads": 2, "head_dim": 8} | vision
    ids = {f"{name}_id": token for name, token in named.items()} | {"video_token_id": "<|video|>"}
    ids["eoa_token_index"] = ids.pop("eoa_token_id")
    return Recipe(processor, text, vision, ids, ["<turn|>", "<eos>"], model_type="gemma4")


def gemma4():
    """Like E2B and E4B, less the audio tower."""
    text = {
        "num_kv_shared_layers": 2,
        "hidden_size_per_layer_input": 8,
        "use_double_wide_mlp": True,
    }
    return gemma4_recipe(text, {"use_clipped_linears": True})


def gemma4_large():
    """Like 26B and 31B."""
    text = {
        "hidden_size_per_layer_input": 0,
        "use_bidirectional_attention": "vision",
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 32,
    }
    no_thinking = r"'<|channel>thought\n<channel|>' if enable_thinking is not true"
    return gemma4_recipe(text, {"standardize": True}, no_thinking)


def mistral3():
    special = [
        "[INST]",
        "[/INST]",
        "[SYSTEM_PROMPT]",
        "[/SYSTEM_PROMPT]",
        "[IMG]",
        "[IMG_BREAK]",
        "[IMG_END]",
    ]
    processor = hf.PixtralProcessor(
        image_processor=hf.PixtralImageProcessor(size={"longest_edge": 1540}, patch_size=14),
        tokenizer=byte_tokenizer(special, eos="</s>", pad="<pad>", bos="<s>"),
        patch_size=14,
        spatial_merge_size=2,
        chat_template=template(
            "[IMG]",
            turn="'[INST]' ~ content ~ '[/INST]' if m.role == 'user'"
            " else '[SYSTEM_PROMPT]' ~ content ~ '[/SYSTEM_PROMPT]' if m.role == 'system'"
            " else content ~ eos_token",
            reply="''",
            opening="bos_token",
        ),
    )
    rope = {
        "rope_type": "yarn",
        "rope_theta": 100.0,
        "factor": 2048.0,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        # Queries grow every 16 positions, where the published ones do every 16,384.
        "original_max_position_embeddings": 16,
        "llama_4_scaling_beta": 0.1,
    }
    text = {"model_type": "ministral3", "rope_parameters": rope}
    vision = VISION | {"model_type": "pixtral", "image_size": 1540, "patch_size": 14}
    return Recipe(processor, text, vision, {"image_token_index": "[IMG]"}, ["</s>"])


def molmo2():
    ids = {
        "image_start_token_id": "<im_start>",
        "image_end_token_id": "<im_end>",
        "image_patch_id": "<im_patch>",
        "low_res_image_start_token_id": "<low_res_im_start>",
        "frame_start_token_id": "<frame_start>",
        "frame_end_token_id": "<frame_end>",
    }
    # As published, these come last and have embeddings but no logits.
    visual = [*ids.values(), "<im_col>", "<im_low>", "<|image|>", "<|video|>"]
    # As published, all images go before the first turn, numbered if there are several.
    images = (
        "{% set images = messages | map(attribute='content') | reject('string') | sum(start=[])"
        " | rejectattr('type', 'eq', 'text') | list %}"
        "{% for _ in images %}{{ 'Image ' ~ loop.index if loop.length > 1 }}<|image|>{% endfor %}"
    )
    processor = hf.Molmo2Processor(
        image_processor=hf.Molmo2ImageProcessor(patch_size=42, overlap_margins=[1, 1]),
        video_processor=hf.Molmo2VideoProcessor(),
        tokenizer=byte_tokenizer(["<|im_start|>", *visual], eos="<|im_end|>", pad="<|endoftext|>"),
        use_single_crop_col_tokens=False,
        chat_template=images + chatml(""),
    )
    processor.tokenizer.bos_token = "<|im_end|>"  # written by the processor, not the template or tokenizer
    heads = {"num_key_value_heads": 2, "head_dim": 8}
    adapter = heads | {
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_attention_heads": 2,
        "vision_feature_layer": [1, 0],
        "text_hidden_size": WIDTH,
    }
    text = {"additional_vocab_size": len(visual)}
    vision = VISION | heads | {"patch_size": 42}
    config = {"adapter_config": adapter}
    return Recipe(processor, text, vision, ids, QWEN_ENDS, config, vocab_padding=-len(visual))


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
