"""What every part shares: schemas, object helpers, errors and the protocols between parts."""
