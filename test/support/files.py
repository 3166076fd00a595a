def contents(folder):
    """Return every entry below a folder, with a file's bytes."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
