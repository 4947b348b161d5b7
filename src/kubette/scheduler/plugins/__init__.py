"""The built-in plugins. `catalog` lists them."""
