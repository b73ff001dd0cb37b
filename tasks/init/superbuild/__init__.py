"""Imports a CMake super-build: a project that builds others with ExternalProject_Add."""
