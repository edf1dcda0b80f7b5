"""The scoring function outside Python: as JSON, and as a calculator in one HTML page."""
