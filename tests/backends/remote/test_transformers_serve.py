"""`openai:` against a real `transformers serve`, with SmolVLM-256M."""

from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from PIL import Image

from benchmarks.serving import server, with_longest_edge
from specvlm_cli.data.images import ImageRef
from specvlm_cli.errors import RunError
from specvlm_cli.requests import Generate, Score, user
from tests.support.servers import answer

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture
def address(tmp_path):
    checkpoint = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    folder = with_longest_edge(checkpoint, 512, tmp_path / "smolvlm")  # one tile in place of up to 17
    with server(folder, "--device=cpu", "--dtype=float32") as url:
        yield f"{folder}@{url}"


def test_it_writes_but_is_refused_for_scoring(work, address):
    Image.new("RGB", (64, 64), "red").save("red.png")
    asked = "What colour is this <image>? Answer in one word."
    chat = (user(ImageRef.from_file(work.folder / "red.png"), asked),)
    reply = answer(Generate(f"openai:{address}", chat, 8))
    assert "red" in reply.text.lower()
    assert 64 < reply.input_tokens < 128  # one tile

    cut = answer(Generate(f"openai:{address}", (user("Write a long story."),), 2))
    assert (cut.truncated, cut.output_tokens) == (True, 2)

    with pytest.raises(RunError, match="prompt log-probabilities"):
        answer(Score(f"vllm:{address}", chat, "red"))
    with pytest.raises(RunError, match="the server lists"):
        answer(Generate(f"openai:misspelt@{address.rpartition('@')[2]}", chat, 8))
