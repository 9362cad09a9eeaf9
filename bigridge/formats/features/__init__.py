"""From a table to a matrix: numbers as they are, and categories, dates and text encoded."""
