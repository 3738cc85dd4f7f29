"""Reads and writes the rows of delimited text and of Excel workbooks, as lists of cell texts.

Nothing here knows of questions. The readers skip empty rows, yield a RowError in place of a row that cannot
be read, and raise a UsageError for a file that cannot.
"""

DELIMITED = (".csv", ".tsv")
WORKBOOKS = (".xlsx", ".xlsm")
OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")

MAX_ROWS = 1_048_576  # Excel's own limits
MAX_COLUMNS = 16_384
