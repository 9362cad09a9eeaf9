"""What every layer shares: errors, limits, blocks, the memory budget and progress."""
