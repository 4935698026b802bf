"""What can be asked of any task before it trains."""
