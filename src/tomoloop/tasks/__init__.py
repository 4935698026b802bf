"""Each job of the product: its data, loss and metrics, on top of the engine."""
