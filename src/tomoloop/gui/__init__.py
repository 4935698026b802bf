"""The napari plugin. It imports torch only inside jobs, so that panels open at once."""
