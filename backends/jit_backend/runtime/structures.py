"""What Python and the driver share. The `.ll` files take their types and numbers from here."""

from __future__ import annotations

import ctypes
import enum
import string
from ctypes import c_int64, c_void_p

CACHE_LINES = 128  # bytes, since a CPU fetches lines in pairs
REFERENCE_COUNT_BYTES = object.__basicsize__ - ctypes.sizeof(c_void_p)  # more in a Python without the GIL


class StepKind(enum.IntEnum):
    END = 0
    CALL = 1
    JUMP_UNLESS = 2
    JUMP = 3
    TRIP = 4  # a jump that counts toward the limit


class Outcome(enum.IntEnum):
    DONE = 0
    PAUSED = 1  # its budget is spent
    FAILED_CHECK = 2
    OUT_OF_TRIPS = 3


class DriverStep(ctypes.Structure):
    _fields_ = (
        ("kind", c_int64),
        ("function", c_void_p),
        ("operands", c_void_p),
        ("extent", c_int64),  # a call's number of tasks, or a jump's target
        ("chunks", c_int64),
        ("cost", c_int64),
        ("first_task", c_int64),
        ("scratch", c_void_p),  # the first thread's
        ("scratch_pitch", c_int64),  # the bytes from there to the next thread's
    )


class Run(ctypes.Structure):
    _fields_ = (
        ("steps", c_void_p),
        ("pool", c_void_p),
        ("first", c_int64),
        ("next", c_int64),
        ("budget", c_int64),  # the cost after which the driver pauses
        ("trips_left", c_int64),
        ("most_trips", c_int64),
        ("failed_check", c_int64),
        ("compares", c_int64),  # whether it times itself with and without the pool
        ("is_alone", c_int64),  # whether it goes without
        ("calls", c_int64),
        ("least_ticks", c_int64),  # of the calls in this half of a trial
        ("usual_ticks", c_int64),  # the same for the first half
    )


class Queue(ctypes.Structure):
    """One thread's chunks. It gets the same part of every kernel, so that what it reads is mostly what it wrote."""

    _fields_ = (
        ("unclaimed", c_int64),
        ("step", c_void_p),
        ("unfinished", c_int64),
        ("failed_check", c_int64),
        ("end", c_int64),
        ("asleep", c_int64),
        ("alarm", c_void_p),  # a lock of CPython's, which is released to wake the thread
    )


class Pool(ctypes.Structure):
    """A Queue for each thread follows it. All are CACHE_LINES apart."""

    _fields_ = (("threads", c_int64), ("taken", c_int64))


class Port(ctypes.Structure):
    """An input or an output: its name, and its array in the arena. An empty one ends a table of them."""

    _fields_ = (("name", c_void_p), ("in_arena", c_void_p), ("size", c_int64))


class Shortcut(ctypes.Structure):
    _fields_ = (
        ("run", c_void_p),
        ("commit", c_void_p),
        ("rollback", c_void_p),
        ("inputs", c_void_p),
        ("input_count", c_int64),
        ("outputs", c_void_p),
        ("dict_type", c_void_p),
        ("new_array", c_void_p),  # NumPy's PyArray_NewFromDescr
    )


class SampleRunner(ctypes.Structure):
    """What one thread needs to run whole samples."""

    _fields_ = (("run", c_void_p), ("inputs", c_void_p), ("outputs", c_void_p))


class Samples(ctypes.Structure):
    """Where one input or output of each sample is: in the rows of a stack, or in the arrays of a table."""

    _fields_ = (("first", c_void_p), ("is_stack", c_int64))


class _Source(string.Template):
    idpattern = r"[\w.]+"


def filled_in(source: str, **others: object) -> str:
    """`$Run` becomes that structure's type, `$Run.next` the number of its field, and `$Outcome.DONE` that value."""
    names: dict[str, object] = {"CACHE_LINES": CACHE_LINES, "REFERENCE_COUNT_BYTES": REFERENCE_COUNT_BYTES, **others}
    for kind in (StepKind, Outcome):
        names |= {f"{kind.__name__}.{member.name}": member.value for member in kind}
    for structure in (DriverStep, Run, Queue, Pool, Port, Shortcut, SampleRunner, Samples):
        fields = structure._fields_
        names[structure.__name__] = "{" + ", ".join("ptr" if each[1] is c_void_p else "i64" for each in fields) + "}"
        names |= {f"{structure.__name__}.{each[0]}": number for number, each in enumerate(fields)}
    return _Source(source).substitute(names)
