"""Custom resources: serving what CRDs define, with their schemas, rules, columns and conversions."""
