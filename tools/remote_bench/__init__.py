"""Measures reading from an object store, against a server on this machine that imitates one."""
