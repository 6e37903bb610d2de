"""The rules on Python's packages: that a GPU stack is whole, loads, builds and fits the card."""
