"""Pure functions on arrays and tensors whose last three axes are (z, y, x)."""
