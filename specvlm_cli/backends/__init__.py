"""Runs models: local checkpoints, vLLM, OpenAI-compatible servers and OCR."""
