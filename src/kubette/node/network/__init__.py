"""Pod addresses, and the ways in which Services reach pods."""
