"""The race finder: runs a test under many seeded schedules, and shrinks a failing one."""
