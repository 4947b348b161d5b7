"""The log collector behind `kubette ship-logs`."""
