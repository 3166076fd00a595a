"""One reader or writer for each format."""
