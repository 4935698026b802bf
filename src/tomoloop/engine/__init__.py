"""The one training loop and the one tiled predictor. Neither knows what task it serves."""
