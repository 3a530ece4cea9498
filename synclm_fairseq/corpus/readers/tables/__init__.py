"""The reader of CSV, TSV, JSON, JSON Lines, Parquet and xlsx files. Start at `reader.py`."""
