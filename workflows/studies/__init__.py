"""Classic results about ridge. Each `study` draws on a figure and returns its numbers."""
