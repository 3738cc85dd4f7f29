"""Implements the two papers in plain Python. A method asks for model calls, and sees no tensor or cache."""
