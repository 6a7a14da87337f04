"""From skill.duckdb to the findings, the figures and the HTML page."""
