"""From whatever a user gives, in files or in memory, to a dataset."""
