"""Checkpoints run in this process, on transformers. `backend` and `checkpoint` import no torch."""
