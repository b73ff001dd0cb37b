"""From a topology and a command line's options to units, their order and their inputs."""
