"""Streams the rows of delimited text and of Excel workbooks, as lists of cell texts.

The readers know nothing of headers or questions. They skip empty rows, yield a RowError in place of a row
that cannot be read, and raise a UsageError for a file that cannot.
"""
