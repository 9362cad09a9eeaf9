"""Batch jobs on SLURM."""
