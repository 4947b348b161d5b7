"""One module for each subcommand. Each has a click command named `command`."""
