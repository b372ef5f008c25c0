"""The species file and the settings of `generate` and `render`."""
