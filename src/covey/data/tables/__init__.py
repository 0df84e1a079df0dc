"""Text, Parquet and Excel tables. All but `endings`, `headings` and `numbers` load pandas."""
