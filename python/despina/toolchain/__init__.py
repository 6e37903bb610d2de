"""The checker behind `despina doctor`, `despina audit` and `despina pins`.

The rules are C++. This package gathers the facts that they judge, and prints their findings.
"""
