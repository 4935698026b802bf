"""Classes of image patches."""
