LANGUAGE = "3.9.0"
"""The release of Triton whose language Despina follows."""
