"""The Qwen and GLM families, whose image tokens have positions in three dimensions."""

import transformers as hf

from tests.support.checkpoints.parts import (
    EXPERTS,
    GRID_VISION,
    QWEN_ENDS,
    QWEN_IDS,
    QWEN_IMAGE,
    THINK_TAGS,
    TOOL_TAGS,
    WIDTH,
    Recipe,
    areas,
    byte_tokenizer,
    chatml,
    mrope,
    qwen_tokenizer,
    template,
)

GLM4V_CLASSES = (hf.Glm4vProcessor, hf.Glm4vImageProcessor, hf.Glm4vVideoProcessor)
GLM46V_CLASSES = (hf.Glm46VProcessor, hf.Glm46VImageProcessor, hf.Glm46VVideoProcessor)


def qwen2_recipe(processor_class, vision):
    processor = processor_class(
        image_processor=hf.Qwen2VLImageProcessor(size=areas(3136, 12_845_056)),
        video_processor=hf.Qwen2VLVideoProcessor(),
        tokenizer=qwen_tokenizer(),
        chat_template=chatml(QWEN_IMAGE, default_system=True),
    )
    generation = {"do_sample": True, "top_k": 1, "repetition_penalty": 1.05}
    return Recipe(
        processor, mrope([2, 3, 3]), vision, QWEN_IDS, QWEN_ENDS, generation=generation, vocab_padding=46
    )


def qwen2_vl():
    vision = {"embed_dim": 16, "mlp_ratio": 2, "depth": 2, "num_heads": 2, "hidden_size": WIDTH}
    return qwen2_recipe(hf.Qwen2VLProcessor, vision)


def qwen2_5_vl():
    return qwen2_recipe(hf.Qwen2_5_VLProcessor, GRID_VISION | {"fullatt_block_indexes": [1]})


def qwen3_recipe(text, after_reply="''", **vision):
    processor = hf.Qwen3VLProcessor(
        image_processor=hf.Qwen2VLImageProcessor(size=areas(65_536, 16_777_216), patch_size=16),
        video_processor=hf.Qwen3VLVideoProcessor(),
        tokenizer=qwen_tokenizer(TOOL_TAGS + THINK_TAGS),
        chat_template=chatml(QWEN_IMAGE, after_reply=after_reply),
    )
    vision = GRID_VISION | {"num_position_embeddings": 64} | vision
    return Recipe(processor, text, vision, QWEN_IDS, QWEN_ENDS)


def qwen3_vl(**text):
    return qwen3_recipe(mrope([4, 2, 2], mrope_interleaved=True) | text, deepstack_visual_indexes=[0, 1])


def qwen3_vl_moe():
    return qwen3_vl(num_experts=4, **EXPERTS)


def qwen3_5(**text):
    layers = {
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        # Each token overwrites the state along its key, so narrow keys forget whatever the decay.
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 16,
    }
    rope = mrope([2, 1, 1], mrope_interleaved=True, partial_rotary_factor=0.5)
    thought = r"'<think>\n\n</think>\n\n' if enable_thinking is false else '<think>\n'"
    return qwen3_recipe(layers | rope | text, after_reply=thought)


def qwen3_5_moe():
    return qwen3_5(num_experts=4, shared_expert_intermediate_size=32, **EXPERTS)


def glm_recipe(classes, hybrid=True, model_type="", **text):
    """A `hybrid` model (4.5V and later) can be told not to think, and has no answer tags."""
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
    if hybrid:
        special.append("/nothink")
        plain = THINK_TAGS
        content = "content ~ ('/nothink' if m.role == 'user' and enable_thinking is false)"
        thought = r"'<think></think>\n' if enable_thinking is false"
    else:
        plain = [*THINK_TAGS, "<answer>", "</answer>"]
        # As in the published template, only a user's turn may be a list of parts.
        content = "content if m.role == 'user' else m.content"
        thought = "''"
    processor_class, image_processor_class, video_processor_class = classes
    processor = processor_class(
        image_processor=image_processor_class(size=areas(12_544, 9_633_792)),
        video_processor=video_processor_class(),
        tokenizer=byte_tokenizer([*special, *ends, *ids.values()], plain, eos=ends[1], pad=ends[1]),
        chat_template=template(
            "<|begin_of_image|><|image|><|end_of_image|>",
            turn=rf"'<|' ~ m.role ~ '|>\n' ~ ({content})",
            reply=rf"'<|assistant|>\n' ~ ({thought})",
            opening="'[gMASK]<sop>'",
        ),
    )
    rope = mrope([2, 1, 1], partial_rotary_factor=0.5)
    return Recipe(processor, rope | text, GRID_VISION, ids, ends, model_type=model_type)


def glm4v():
    return glm_recipe(GLM4V_CLASSES, hybrid=False)


def glm4v_moe():
    return glm_recipe(GLM4V_CLASSES, n_routed_experts=4, **EXPERTS)


def glm46v():
    return glm_recipe(GLM46V_CLASSES)


def glm4_6v_flash():
    return glm_recipe(GLM46V_CLASSES, model_type="glm4v")
