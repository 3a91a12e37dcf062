"""Settings: their schema, and the files and text that they come from."""
