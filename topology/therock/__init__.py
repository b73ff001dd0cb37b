"""Infers which artifact owns each path in a checkout of TheRock.

TheRock's CMake builds these artifacts, so no build key confirms what is inferred here.
"""
