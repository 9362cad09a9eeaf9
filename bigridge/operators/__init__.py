"""Views of a stored matrix, and the passes that multiply by them. None of them reserves memory."""
