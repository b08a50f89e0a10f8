"""Closes the system calls through which a job could reach its server, the host, or a later job."""

import ctypes
import errno
import os
import socket
import struct

_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
"""Each one's place in the pairs of numbers below, and the kernel's name for it."""

_DENIED = {
    # These change another process of the same user.
    "ptrace": (101, 117),
    "setpriority": (141, 140),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "sched_setaffinity": (203, 122),
    "sched_setattr": (314, 274),
    "ioprio_set": (251, 30),
    # What these make outlives its process, or holds memory that nothing counts.
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "mq_open": (240, 180),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    # These open up more of the kernel than a job needs.
    "unshare": (272, 97),
    "setns": (308, 268),
    "clone3": (435, 435),
    "io_uring_setup": (425, 425),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "syslog": (103, 116),
}
_CLONE, _PRLIMIT, _SOCKET = (56, 220), (302, 261), (41, 198)
_CLONE_NEWUSER = 0x10000000
_OTHER_ABI = 0x40000000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_BITS, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _MACHINE, _FIRST_ARGUMENT = ((_LOAD, 0, 0, offset) for offset in (0, 4, 16))
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_DENY = (_RETURN, 0, 0, 0x00050000 | errno.ENOSYS)  # with this error, the C library falls back from clone3 to clone
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 4, 22, 38


def confine() -> None:
    """For this process and all that it starts."""
    place, machine = _MACHINES[os.uname().machine]
    program = [_MACHINE, (_IF_EQUAL, 1, 0, machine), _DENY, _NUMBER, (_IF_AT_LEAST, 0, 1, _OTHER_ABI), _DENY]
    for numbers in _DENIED.values():
        program += [(_IF_EQUAL, 0, 1, numbers[place]), _DENY]
    for numbers, allowed in (
        (_CLONE, (_IF_BITS, 1, 0, _CLONE_NEWUSER)),
        (_PRLIMIT, (_IF_EQUAL, 0, 1, 0)),  # only its own limits
        (_SOCKET, (_IF_EQUAL, 0, 1, socket.AF_UNIX)),
    ):
        program += [(_IF_EQUAL, 0, 4, numbers[place]), _FIRST_ARGUMENT, allowed, _ALLOW, _DENY]
    program.append(_ALLOW)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    _prctl(_PR_SET_DUMPABLE, 0)  # hides its memory and its open files from /proc
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _prctl(_PR_SET_SECCOMP, 2, ctypes.addressof(header))


def _prctl(option: int, first: int, second: int = 0) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))):
        raise OSError(ctypes.get_errno(), "the kernel refused to confine the sandbox")
