"""Commands, progress bars and exit codes."""
