"""`openai:` against a real `transformers serve`, with SmolVLM-256M."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from PIL import Image

from specvlm_cli.data.pictures import Picture
from specvlm_cli.errors import RunError
from specvlm_cli.runtime.requests import Generate, Score, user
from tests.servers import answer

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def one_tile_copy(folder):
    """The checkpoint's own setting makes up to 17 tiles of any image."""
    folder.mkdir()
    for file in Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])).iterdir():
        if file.name == "preprocessor_config.json":
            config = json.loads(file.read_text()) | {"size": {"longest_edge": 512}}
            (folder / file.name).write_text(json.dumps(config))
        else:
            (folder / file.name).symlink_to(file)
    return folder


@pytest.fixture
def address(tmp_path):
    folder = one_tile_copy(tmp_path / "smolvlm")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", folder, "--device=cpu"]
    with subprocess.Popen([*command, "--host=127.0.0.1", f"--port={port}"]) as server:
        try:
            deadline = time.monotonic() + 300
            while not listens(port):
                assert server.poll() is None and time.monotonic() < deadline, "the server did not start"
                time.sleep(0.2)
            yield f"{folder}@http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_it_writes_but_is_refused_for_scoring(work, address):
    Image.new("RGB", (64, 64), "red").save("red.png")
    asked = "What colour is this <image>? Answer in one word."
    chat = (user(Picture.from_file(work.folder / "red.png"), asked),)
    reply = answer(Generate(f"openai:{address}", chat, 8))
    assert "red" in reply.text.lower()
    assert 64 < reply.input_tokens < 128  # one tile

    cut = answer(Generate(f"openai:{address}", (user("Write a long story."),), 2))
    assert (cut.truncated, cut.output_tokens) == (True, 2)

    with pytest.raises(RunError, match="prompt log-probabilities"):
        answer(Score(f"vllm:{address}", chat, "red"))
    with pytest.raises(RunError, match="the server lists"):
        answer(Generate(f"openai:misspelt@{address.rpartition('@')[2]}", chat, 8))
