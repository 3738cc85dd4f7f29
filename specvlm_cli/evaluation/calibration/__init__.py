"""Fits a vote, a cascade, a confidence and a threshold on labelled rows. Start at `fitting.py`.

Only `specvlm calibrate` imports this, and with it scikit-learn and SciPy.
"""
