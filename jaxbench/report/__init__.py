"""Reports: one JSON document for each result, and every view of it."""
