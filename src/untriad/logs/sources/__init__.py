"""Whatever holds a table, as the DuckDB relation `given`: files, folders, frames, arrays and data sets."""
