"""Files. Only this package converts from a format's conventions to (z, y, x) and ångström."""
