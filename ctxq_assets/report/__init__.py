"""The views of the store: DuckDB tables, findings, figures and the HTML page."""
