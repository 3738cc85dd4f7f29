"""Grades the prediction and its baselines, and compares them in figures, tables and a report."""
