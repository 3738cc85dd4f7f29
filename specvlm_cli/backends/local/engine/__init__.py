"""Answers requests with one loaded model. Start at `FastEngine.run` in `fast.py`.

Shapes use these letters: B sequences, Q new tokens in each, N = B * Q, T tokens that are attended to or
that an image has, H the hidden size, and V the vocabulary.
"""
