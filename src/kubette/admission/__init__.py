"""Admission: the plugins that may change or refuse a write, in the order that upstream runs them."""
