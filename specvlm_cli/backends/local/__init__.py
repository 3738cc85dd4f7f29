"""Runs checkpoints in this process, on transformers. Only a call that is not cached imports torch."""
