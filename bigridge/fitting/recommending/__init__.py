"""Models of ratings and of clicks."""
