"""Knows the device, whether a model fits it, and how to move a model's weights on and off it."""
