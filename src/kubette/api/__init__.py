"""What every part shares: schema facts, object helpers, errors and the protocols between parts."""
