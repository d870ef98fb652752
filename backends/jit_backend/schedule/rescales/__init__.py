"""RESCALE to 8 bits in float instructions, for constants with which that is proved to give the same result."""
