"""One page for each step. Pages are thin views of the workspace, and hold no state."""
