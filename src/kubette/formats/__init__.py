"""Text that users write: files as they are saved, YAML, JSON and cron schedules."""
