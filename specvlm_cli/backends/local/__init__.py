"""Runs checkpoints in this process, on transformers. Nothing imports torch until a call is missing."""
