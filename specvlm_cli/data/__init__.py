"""Rows, pictures and benchmark files."""
