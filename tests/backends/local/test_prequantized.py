"""Checkpoints that come quantized: each loads at its planned size, or is refused before its download."""

import json
import shutil
import sys
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText, PreTrainedModel
from transformers.integrations import finegrained_fp8
from transformers.quantizers.quantizers_utils import should_convert_module

from specvlm_cli.backends.local.checkpoint import gptq_library, packed_layers, prequantized
from specvlm_cli.backends.local.checkpoint.files import Checkpoint
from specvlm_cli.backends.local.checkpoint.quantization import limit_packed_kernel
from specvlm_cli.backends.local.checkpoint.spec import ModelSpec
from specvlm_cli.backends.local.device.fit import DeviceFit
from specvlm_cli.backends.local.device.hardware import Hardware
from specvlm_cli.backends.local.device.weights import Weights
from specvlm_cli.errors import UsageError
from specvlm_cli.requests import Generate, Score, user
from specvlm_cli.settings.models import ModelSettings
from tests.support.card import Card
from tests.support.checkpoints import FAMILIES, quantized
from tests.support.checkpoints.quantized import PUBLISHED, WEIGHTS, restate, stated
from tests.support.checkpoints.shapes import QWEN_7B, reshape
from tests.support.engines import Plain, answer_all, edited, lead

GIB = 2**30
QUESTION, ANSWER = "What is the total?", "12.5 or so"
CAPABILITIES = {"T4": (7, 5), "3090": (8, 6), "4090": (8, 9)}
DEVICES = ("cpu", *CAPABILITIES)
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128], "ignored_layers": ["visual", "lm_head"]}
W4 = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 32}

needs_gptqmodel = pytest.mark.skipif(
    not (find_spec("gptqmodel") and find_spec("optimum")), reason="it needs gptqmodel and optimum"
)


class Fetched(Exception):
    pass


@contextmanager
def on(device, capacity=1 << 34):
    if device == "cpu":
        yield None
        return
    with ExitStack() as stack:
        card = stack.enter_context(Card(capacity).plugged_in())
        stack.enter_context(mock.patch("torch.cuda.get_device_capability", lambda *_: CAPABILITIES[device]))
        yield card


@pytest.fixture
def no_download(monkeypatch):
    def fetch(checkpoint, *, weights, update=False):
        if weights:
            raise Fetched
        return Path(checkpoint.model)

    monkeypatch.setattr(Checkpoint, "fetch", fetch)


@pytest.fixture
def no_gptqmodel_needed(monkeypatch):
    """Planning needs none of its code, apart from the rehearsal of loading."""
    monkeypatch.setattr(prequantized.Grouped, "require_packages", lambda _: None)
    monkeypatch.setattr(ModelSpec, "_rehearse_loading", lambda _: None)


def compressed(*schemes, **fields):
    groups = {f"group_{n}": {"targets": ["Linear"], "weights": scheme} for n, scheme in enumerate(schemes)}
    config = {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": groups}
    return config | {"quantization_status": "compressed", "ignore": ["lm_head"]} | fields


def on_the_hub(folder, config, shape=None):
    """Gives a checkpoint as it is before its weights are fetched."""
    copy = reshape(folder, Path("model"), shape) if shape else Path(shutil.copytree(folder, "model"))
    (copy / WEIGHTS).unlink()
    return restate(copy, quantization_config=config)


def fit_of(model, dtype=None, hub_kernels=False):
    spec = ModelSpec(model, Path(model), ModelSettings(), False, hub_kernels)
    hardware = Hardware("auto", None)
    return DeviceFit(spec, hardware, dtype or hardware.dtype(hardware.best_dtype), hardware.total_bytes())


def size_of(model):
    return sum(tensor.nbytes for tensor in model.state_dict().values())


def reference(folder, **options):
    plain = Plain.__new__(Plain)
    plain.switch, plain.processor = {}, ModelSpec(folder, Path(folder), ModelSettings(), False).processor
    plain.model = AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, use_kernels=False, **options
    )
    return plain


def assert_equals(plain, model, image, device="cpu", family="", tolerance=1e-4, **options):
    chat = (user(image, QUESTION),)
    nll, text = (
        plain.nll([image.load()], QUESTION, ANSWER, lead(family)),
        plain.greedy([image.load()], QUESTION, 4),
    )

    with on(device):
        (score, reply), stats = answer_all([Score(model, chat, ANSWER), Generate(model, chat, 4)], **options)

    assert score.nll == pytest.approx(nll, abs=tolerance)
    assert reply.text == text
    assert stats.vision_encodes == 1  # as only on the fast path


def assert_planned_at_its_size(model, image, device, tolerance=0.001, **options):
    """Measures after a pass, in which a model may yet grow."""
    with on(device):
        fit = fit_of(model, **options)
        loaded = Weights().on_device(fit)
        with torch.inference_mode():
            loaded(input_ids=torch.tensor([[1, 2]], device=loaded.device))
        assert loaded.dtype == loaded.get_input_embeddings().weight.dtype == fit.dtype
        assert fit.weight_bytes == pytest.approx(size_of(loaded), rel=tolerance)
    return fit


@needs_gptqmodel
@pytest.mark.parametrize("device", ["cpu", "T4"])
@pytest.mark.parametrize("as_published", [True, False])
@pytest.mark.parametrize("method", ["awq", "gptq"])
def test_awq_and_gptq_equal_plain_transformers(method, as_published, device, image):
    model = quantized.grouped(method, Path("model"), as_published)
    mended = {
        "modules_to_not_convert": ["model.visual"],
        "backend": "torch_awq" if method == "awq" else "torch",
    }
    gptq_library.import_quietly()
    plain = reference(restate(shutil.copytree(model, "mended"), quantization_config=stated(model) | mended))
    gptq_library.drop_compiled_methods(plain.model)

    assert_equals(plain, model, image, device, tolerance=5e-3)  # their layers round to float16
    assert_planned_at_its_size(model, image, device, tolerance=0.03)


@needs_gptqmodel
@pytest.mark.parametrize("device", ["3090", "4090"])
@pytest.mark.parametrize("method", ["awq", "gptq"])
def test_awq_and_gptq_get_a_kernel_that_needs_no_nvcc(method, device):
    model = quantized.grouped(method, Path("model"))

    with on(device):
        fit = fit_of(model)
        loaded = Weights().on_device(fit)

    assert "Triton" in type(loaded.get_decoder().layers[0].mlp.up_proj).__name__
    assert loaded.dtype == fit.dtype == (torch.float16 if method == "awq" else torch.bfloat16)
    assert fit.weight_bytes == pytest.approx(size_of(loaded), rel=0.03)


@needs_gptqmodel
@pytest.mark.parametrize("method", ["awq", "gptq"])
def test_gptqmodel_prints_nothing_among_the_rows(method, work):
    model = quantized.grouped(method, Path("model"))

    done = work.cli("score", work.file(work.rows("What?")), f"--pool={model}", "--max-new-tokens=2")

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["question"] == "What?"


@needs_gptqmodel
def test_gptqmodel_neither_renumbers_the_cards_nor_changes_the_allocator(work, monkeypatch):
    for name in ("CUDA_DEVICE_ORDER", "PYTORCH_ALLOC_CONF", "GPTQ_TORCH_TRITON_DEQUANT"):
        monkeypatch.delenv(name, raising=False)
    script = f"import os, {gptq_library.__name__} as library; library.import_quietly(); print(*os.environ)"
    command = (sys.executable, "-c", script)

    variables = set(work.cli(command=command).stdout.split())

    assert "GPTQ_TORCH_TRITON_DEQUANT" in variables
    assert not variables & {"CUDA_DEVICE_ORDER", "PYTORCH_ALLOC_CONF"}


@pytest.mark.parametrize("known_from", ["tensors", "index", "config"])
@pytest.mark.parametrize("as_published", [True, False])
@pytest.mark.parametrize("method", ["awq", "gptq"])
def test_awq_and_gptq_are_planned_and_loaded_by_their_packed_layers(
    method, as_published, known_from, no_gptqmodel_needed
):
    model = quantized.grouped(method, Path("model"), as_published)
    tensors = load_file(Path(model, WEIGHTS))
    if known_from != "tensors":
        Path(model, WEIGHTS).unlink()
    if known_from == "index":
        Path(model, f"{WEIGHTS}.index.json").write_text(
            json.dumps({"weight_map": dict.fromkeys(tensors, "1")})
        )

    fit = fit_of(model, torch.bfloat16)

    in_16_bits = sum(t.numel() * 2 if t.is_floating_point() else t.nbytes for t in tensors.values())
    assert fit.weight_bytes == pytest.approx(in_16_bits, rel=0.03)
    config = fit.spec.loading_config(torch.device("cpu")).quantization_config
    linear = [name for name, layer in fit.spec.skeleton.named_modules() if isinstance(layer, torch.nn.Linear)]
    if method == "awq":
        chosen = [name for name in linear if should_convert_module(name, config["modules_to_not_convert"])]
    else:
        (chosen,) = config["modules_in_block_to_quantize"]
    assert sorted(chosen) == sorted(name for name in linear if ".layers." in name)


def test_awq_is_planned_in_float16_on_a_card_and_refuses_bfloat16(
    qwen, work, no_gptqmodel_needed, no_download
):
    model = on_the_hub(qwen, PUBLISHED["awq"] | {"group_size": 128}, QWEN_7B)

    with on("4090"):
        fit = fit_of(model)
        with pytest.raises(UsageError, match=r"cannot run in bfloat16.*leave out --dtype"):
            work.run("score", work.rows("What?"), pool=[model], dtype="bfloat16")

    assert fit.dtype == torch.float16
    assert fit.weight_bytes / GIB == pytest.approx(6.45 + 1.26, abs=0.03)  # its files, and the tower again


@pytest.mark.parametrize(
    ("family", "device"),
    [*(("qwen3_vl", device) for device in DEVICES), ("qwen2_5_vl", "cpu"), ("qwen3_vl_moe", "4090")],
)
def test_fp8_is_unpacked_and_planned_so(family, device, checkpoint, image):
    model = quantized.fp8(checkpoint(family), Path("model"))
    assert torch.float8_e4m3fn in {tensor.dtype for tensor in load_file(Path(model, WEIGHTS)).values()}

    assert_equals(reference(model), model, image, device)
    fit = assert_planned_at_its_size(model, image, device)
    assert "where it is unpacked" in fit.describe()


@pytest.fixture
def fp8_kernel(monkeypatch):
    """Stands in for the Hub's kernel, with transformers' own unpacking."""

    def matmul(inputs, weight, scales, block, dtype, **_):
        return inputs @ finegrained_fp8._dequantize_fp8_weight(weight, scales, block, dtype).T

    monkeypatch.setattr(finegrained_fp8, "_FINEGRAINED_FP8", SimpleNamespace(matmul=matmul))
    monkeypatch.setattr(finegrained_fp8, "is_deepgemm_loadable", lambda: False)
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda *_: None)
    monkeypatch.setenv("USE_HUB_KERNELS", "NO")  # so that it is restored


@pytest.mark.parametrize("family", ["qwen2_5_vl", "qwen3_vl"])
@pytest.mark.parametrize("device", ["3090", "4090"])
def test_with_hub_kernels_fp8_stays_packed_from_ada_on(family, device, checkpoint, image, fp8_kernel):
    model = quantized.fp8(checkpoint(family), Path("model"))

    assert_equals(reference(model), model, image, device, hub_kernels=True)
    fit = assert_planned_at_its_size(model, image, device, hub_kernels=True)
    assert fit.is_packed == (device == "4090")


def test_an_fp8_kernel_that_cannot_be_had_is_found_out_first(qwen, work, monkeypatch, no_download):
    monkeypatch.setattr(finegrained_fp8, "lazy_load_kernel", lambda _: None)
    monkeypatch.setenv("USE_HUB_KERNELS", "NO")

    with (
        on("4090"),
        pytest.raises(UsageError, match=r"FP8 kernel.*--engine vllm, or leave out --hub-kernels"),
    ):
        work.run("score", work.rows("What?"), pool=[on_the_hub(qwen, FP8)], hub_kernels=True)


@pytest.mark.parametrize(
    ("family", "preset", "device"),
    [
        *(("qwen2_5_vl", "W4A16", device) for device in DEVICES),
        *(
            ("qwen2_5_vl", preset, "4090")
            for preset in ("W4A16_ASYM", "W8A8", "FP8", "FP8_DYNAMIC", "FP8_BLOCK")
        ),
        ("qwen3_5", "W4A16", "cpu"),
        ("glm4v_moe", "W4A16", "cpu"),
        ("glm4v_moe", "FP8_DYNAMIC", "cpu"),
    ],
)
def test_compressed_tensors_are_unpacked_and_planned_so(family, preset, device, checkpoint, image):
    model, unpacked = quantized.compressed_tensors(checkpoint(family), Path("model"), preset)

    assert_equals(Plain(unpacked), model, image, device, family)
    assert_planned_at_its_size(model, image, device, tolerance=0.005)


def test_compressed_tensors_prints_nothing_among_the_rows(qwen, work):
    model, _ = quantized.compressed_tensors(qwen, Path("model"), "W4A16")

    done = work.cli("score", work.file(work.rows("What?")), f"--pool={model}", "--max-new-tokens=2")

    assert json.loads(done.stdout)["question"] == "What?"
    assert "in memory, where it is unpacked, fit" in done.stderr


@pytest.mark.parametrize(
    ("skipped", "options"),
    [
        (("visual", "lm_head"), {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}),
        (
            ("visual", "lm_head", "model.layers.1.mlp"),
            {"load_in_4bit": True, "bnb_4bit_use_double_quant": True},
        ),
        (("lm_head",), {"load_in_4bit": True}),
        (("visual", "lm_head"), {"load_in_8bit": True}),
    ],
)
def test_saved_bitsandbytes_loads_by_its_packed_layers(qwen, image, skipped, options):
    model = quantized.bitsandbytes(qwen, Path("model"), skipped, **options)
    config = quantized.hf.BitsAndBytesConfig(llm_int8_skip_modules=quantized.renamed(skipped), **options)
    plain = reference(qwen, quantization_config=config, device_map="cpu")
    limit_packed_kernel(plain.model, torch.float32)

    assert_equals(plain, model, image, tolerance=0.05 if "load_in_8bit" in options else 1e-4)
    fit = fit_of(model, torch.float32)
    stored = load_file(Path(model, WEIGHTS))
    size = sum(tensor.nbytes for name, tensor in stored.items() if "quant_" not in name)  # less its tables
    assert fit.weight_bytes == pytest.approx(size, rel=0.02)


@pytest.mark.parametrize("bits", ["load_in_4bit", "load_in_8bit"])
def test_saved_bitsandbytes_obeys_the_dtype(qwen, bits):
    fit = fit_of(quantized.bitsandbytes(qwen, Path("model"), **{bits: True}), torch.bfloat16)

    loaded = Weights().on_device(fit)

    matrices = [weight for weight in loaded.parameters() if weight.is_floating_point() and weight.ndim > 1]
    assert {weight.dtype for weight in matrices} == {torch.bfloat16}
    assert getattr(loaded.get_decoder().layers[0].mlp.up_proj, "compute_dtype", fit.dtype) == fit.dtype


@pytest.mark.parametrize(
    ("family", "config", "words"),
    [
        ("qwen2_5_vl", {"quant_method": "hqq"}, "as hqq,"),
        ("qwen2_5_vl", {"quant_method": "modelopt"}, "as modelopt,"),
        ("qwen2_5_vl", {"bits": 4, "group_size": 64}, "as an unnamed format"),
        ("qwen2_5_vl", PUBLISHED["awq"] | {"version": "gemv"}, "AWQ in the gemv layout"),
        ("qwen2_5_vl", PUBLISHED["gptq"] | {"checkpoint_format": "marlin"}, "GPTQ in the marlin layout"),
        ("qwen2_5_vl", PUBLISHED["gptq"] | {"dynamic": {"+:.*mlp.*": {"bits": 8}}}, "differ between layers"),
        ("qwen3_vl_moe", PUBLISHED["awq"], "AWQ with packed experts"),
        ("qwen3_vl_moe", PUBLISHED["gptq"], "GPTQ with packed experts"),
        ("qwen2_5_vl", {"quant_method": "fp8", "activation_scheme": "static"}, "FP8 in vLLM's own layout"),
        ("qwen2_5_vl", compressed(W4, W4 | {"num_bits": 8}), "differ between layers"),
        ("qwen2_5_vl", compressed(W4 | {"actorder": "group"}), "reordered groups"),
        ("qwen2_5_vl", compressed(W4, transform_config={"config_groups": {}}), "rotated weights"),
        ("qwen2_5_vl", compressed(W4, sparsity_config={"format": "sparse-24-bitmask"}), "sparse weights"),
        ("qwen3_vl_moe", compressed(W4 | {"symmetric": False}), "packed experts"),
    ],
)
def test_what_cannot_load_is_refused_before_its_download(
    family, config, words, checkpoint, work, no_download
):
    model = on_the_hub(checkpoint(family), config)

    with pytest.raises(UsageError, match=f"{words}.*--quantize int4, or try --engine vllm"):
        work.run("score", work.rows("What?"), pool=[model])

    assert ModelSpec(model, Path(model), ModelSettings(engine="vllm"), False).is_quantized


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (PUBLISHED["awq"], "pip install gptqmodel; or use --engine vllm"),
        (PUBLISHED["gptq"], "pip install gptqmodel optimum; or use --engine vllm"),
        (compressed(W4), r'pip install "\.\[quantize\]"'),
        ({"load_in_4bit": True}, r'pip install "\.\[quantize\]"'),
    ],
)
def test_a_missing_package_is_named_before_the_download(qwen, work, config, words, monkeypatch, no_download):
    monkeypatch.setattr(prequantized, "find_spec", lambda _: None)
    monkeypatch.setattr("specvlm_cli.errors.find_spec", lambda _: None)

    with pytest.raises(UsageError, match=words):
        work.run("score", work.rows("What?"), pool=[on_the_hub(qwen, config)])


def test_a_config_that_the_library_rejects_is_refused_before_the_download(qwen, work, no_download):
    with pytest.raises(UsageError, match="cannot load model: Activation scheme"):
        work.run("score", work.rows("What?"), pool=[on_the_hub(qwen, FP8 | {"activation_scheme": "other"})])


def test_a_format_that_only_a_side_file_states_is_refused(qwen, work, no_download):
    model = on_the_hub(qwen, None)
    Path(model, "hf_quant_config.json").write_text("{}")

    with pytest.raises(UsageError, match=r"as its hf_quant_config\.json says"):
        work.run("score", work.rows("What?"), pool=[model])


def test_a_side_file_that_is_left_beside_plain_weights_does_no_harm(qwen):
    Path(shutil.copytree(qwen, "model"), "quantize_config.json").write_text("{}")

    assert not fit_of("model").is_packed


@pytest.mark.parametrize("family", FAMILIES)
def test_every_familys_stored_names_lead_to_its_layers(family, checkpoint):
    model = on_the_hub(checkpoint(family), None)
    names = [name.replace(".weight", ".qweight") for name in load_file(Path(checkpoint(family), WEIGHTS))]
    Path(model, f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": dict.fromkeys(names, "1")}))
    skeleton = fit_of(model).spec.skeleton

    packed = packed_layers.stored_packed(Path(model), skeleton)

    assert packed >= {name for name, layer in skeleton.named_modules() if type(layer) is torch.nn.Linear}


def test_scales_that_loading_drops_are_never_passed_over(qwen, work):
    scale = {"model.layers.0.mlp.up_proj.weight_scale": torch.ones(1)}
    model = edited(qwen, "model", lambda weights: weights.update(scale))

    with pytest.raises(UsageError, match=r"up_proj\.weight_scale, which our engine cannot load"):
        work.run("score", work.rows("What?"), pool=[model])


@pytest.mark.parametrize(
    ("config", "device", "remedy"),
    [
        (FP8, "4090", "use --hub-kernels, or --engine vllm, or unquantized weights with --quantize int4"),
        (FP8, "3090", "use --engine vllm, or unquantized weights with --quantize int4"),
        (compressed(W4), "4090", "use --engine vllm, or unquantized weights with --quantize int4"),
    ],
)
def test_one_that_fits_only_packed_is_refused_with_what_would_fit(
    qwen, work, config, device, remedy, no_download
):
    model = on_the_hub(qwen, config, QWEN_7B)

    with on(device, 12 * GIB), pytest.raises(UsageError, match=rf"15\.4 GiB once unpacked.*; {remedy}$"):
        work.run("score", work.rows("What?"), pool=[model])
    with on(device, 24 * GIB), pytest.raises(Fetched):
        work.run("score", work.rows("What?"), pool=[model])
