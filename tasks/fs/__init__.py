"""Files, digests, manifests and folders."""
