"""Tables of features: numbers stay as they are, and text becomes one-hot columns."""
