"""One driver for each problem. A driver follows a plan, runs the methods, and keeps checkpoints."""
