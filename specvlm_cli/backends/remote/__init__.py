"""Runs models that are behind an HTTP server."""
