"""Finds out which files the processes of a build or a test use, or look for.

A seccomp filter makes the kernel report each system call that takes a path, and then lets the call
continue. Unlike inotify, this sees failed lookups and the host's files, and tells processes apart.
Unlike ptrace, it works with debuggers and LeakSanitizer. It is no security boundary.
"""
