"""Files: saved results, and the store behind a sweep."""
