"""A project: a folder with `project.json`, painted annotations, runs and results."""
