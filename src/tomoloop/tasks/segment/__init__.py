"""Voxel-wise segmentation: extract, train, segment and evaluate."""
