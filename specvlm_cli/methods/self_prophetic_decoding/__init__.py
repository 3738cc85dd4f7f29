"""Follows He et al., "Self-Prophetic Decoding" (ICML 2026, arXiv:2605.28741). Start at `algorithm.py`."""
