"""Torch modules. All take (batch, channels, z, y, x); a 2D network has kernels of 1 along z."""
