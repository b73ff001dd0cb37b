"""Drafts a first topology from existing projects."""
