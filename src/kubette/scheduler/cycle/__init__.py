"""The scheduling and binding cycles of one pod."""
