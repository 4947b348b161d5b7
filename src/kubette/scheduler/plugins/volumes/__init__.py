"""The plugins that decide on volumes."""
