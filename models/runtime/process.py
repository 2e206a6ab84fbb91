"""Process-wide settings for a process that analyzes many images."""

import ctypes
import functools
import gc
import sys

import cv2

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


@functools.cache
def tune_process() -> None:
    """Call it after all imports."""
    # Otherwise each full garbage collection, and the exit, spends about 0.1 s traversing the imported modules.
    gc.freeze()
    # OpenCV's operations are too short to gain from threads, which would compete with other fields.
    cv2.setNumThreads(0)
    # By default glibc returns a field's buffers to the OS, and the next field pays for the page faults.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in ((_M_TRIM_THRESHOLD, 64 << 20), (_M_MMAP_THRESHOLD, 32 << 20), (_M_ARENA_MAX, 1)):
            mallopt(option, value)
