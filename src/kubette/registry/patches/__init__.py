"""The patch formats, as pure functions. A result shares with its input whatever the patch leaves alone."""
