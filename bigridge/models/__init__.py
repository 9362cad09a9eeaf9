"""Estimators and path functions in the style of scikit-learn, and their saving."""
