"""The layout of a workspace's `.rock` folder, and its history of runs."""
