"""The endings of the files that hold tables."""

TEXT = (".csv", ".tsv", ".txt")
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
TABLES = (".csv", ".tsv", *PARQUET, *WORKBOOKS)
"""Those that are taken for tables unasked. A `.txt` file may as well be prose."""
