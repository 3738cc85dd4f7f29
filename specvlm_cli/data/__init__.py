"""Reads and writes rows, images and benchmark files."""
