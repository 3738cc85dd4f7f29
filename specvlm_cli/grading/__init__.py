"""Metrics, statistics, tables and the report."""
