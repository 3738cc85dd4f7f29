"""Applies a calibration: the weighted vote, the cascade and the confidence. These are ours, in neither paper.

It is plain arithmetic on what a row holds. `evaluation/calibration/` fits the numbers.
"""
