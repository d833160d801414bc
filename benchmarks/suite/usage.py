"""Reads the system's record of what a process used."""

import sys


def cpu_seconds(usage):
    return usage.ru_utime + usage.ru_stime


def peak_mb(usage):
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
