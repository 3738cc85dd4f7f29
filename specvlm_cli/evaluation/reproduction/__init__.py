"""Runs a paper's tables from an experiment file, and sets our figures beside the published ones."""
