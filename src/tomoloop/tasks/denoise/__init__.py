"""Denoising and missing-wedge filling."""
