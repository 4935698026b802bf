"""Instances and types of nuclei in 2D."""
