"""Answers the methods' requests: from the cache where it can, else model by model."""
