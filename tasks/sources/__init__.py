"""Source files: scanned in the workspace, or cloned, downloaded, unpacked and patched."""
