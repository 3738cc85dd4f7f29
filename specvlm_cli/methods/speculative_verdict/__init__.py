"""Follows Liu et al., "Small Drafts, Big Verdict" (ICLR 2026, arXiv:2510.20812). Start at `algorithm.py`."""
