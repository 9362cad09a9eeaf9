"""The passes that solvers ask for. Centring and scaling stay implicit."""
