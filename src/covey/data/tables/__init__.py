"""Tables: CSV, TSV, Parquet and Excel. Importing any part of this package imports pandas."""
