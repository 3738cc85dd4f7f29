"""Treats OCR as a model, so that its readings are cached and counted like any call."""
