"""The `evfi` command: one file for each subcommand."""
