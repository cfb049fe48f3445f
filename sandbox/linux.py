"""Linux's layers of confinement: an empty Landlock ruleset, and a seccomp filter that allows a few system calls.

These are called through ctypes and not through a library, because they are only a handful of system calls, and the
usual seccomp bindings need libseccomp on the machine: where it was missing, a worker would lose that layer.
"""

import ctypes
import errno
import mmap
import os
import signal
import struct
import sys

from hookfold.sandbox import self_checks

#: The system calls that a worker may make: (x86-64, aarch64).
SYSCALLS: dict[str, tuple[int, int | None]] = {
    "read": (0, 63),
    "write": (1, 64),
    "poll": (7, None),
    "ppoll": (271, 73),
    "clock_gettime": (228, 113),
    "recvfrom": (45, 207),
    "sendto": (44, 206),
    "mmap": (9, 222),
    "mprotect": (10, 226),
    "munmap": (11, 215),
    "mremap": (25, 216),
    "madvise": (28, 233),
    "brk": (12, 214),
    "close": (3, 57),
    "futex": (202, 98),
    "gettimeofday": (96, 169),
    "setitimer": (38, 103),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "restart_syscall": (219, 128),
    "getpid": (39, 172),
    "gettid": (186, 178),
    "getrandom": (318, 278),
    "exit": (60, 93),
    "exit_group": (231, 94),
}
#: Each machine's column in SYSCALLS, and its AUDIT_ARCH value.
MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
LANDLOCK_CREATE_RULESET, LANDLOCK_RESTRICT_SELF = 444, 446  # the same on both

_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 1, 22, 38, 2
#: The classic BPF opcodes that the filter uses.
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
#: What a seccomp filter may return.
_KILL, _DENY, _ALLOW = 0x80000000, 0x00050000 | errno.EPERM, 0x7FFF0000
#: Offsets in the kernel's `struct seccomp_data`.
_NUMBER_AT, _ARCH_AT, _THIRD_ARGUMENT_AT = 0, 4, 32

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int) -> int:
    """Call a C library function with five integer arguments, padded with zeros. Raise OSError if it fails."""
    padded = (*arguments, 0, 0, 0, 0)[:5]
    result: int = getattr(_libc, function)(*map(ctypes.c_ulong, padded))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def die_with(parent: int) -> None:
    """Ask for SIGKILL when the parent ends. Raise if it has ended already, since no signal would then come."""
    _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        raise OSError("the process that started this one is not its parent")


def forbid_new_privileges() -> None:
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1)


def landlock() -> None:
    """Deny all access to files, and to TCP ports and other processes where the kernel is new enough.

    Landlock denies each right that a ruleset handles and does not grant. This handles all that it knows, and grants
    none.
    """
    #: With this flag the call makes no ruleset, and returns the version of the kernel's interface.
    abi = _call("syscall", LANDLOCK_CREATE_RULESET, 0, 0, 1)
    #: Each right is one bit, and later versions have more of them.
    file_rights = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(abi, 16)) - 1
    tcp_rights = 0b11 if abi >= 4 else 0
    scopes = 0b11 if abi >= 6 else 0
    attributes = (ctypes.c_uint64 * 3)(file_rights, tcp_rights, scopes)
    ruleset = _call("syscall", LANDLOCK_CREATE_RULESET, ctypes.addressof(attributes), ctypes.sizeof(attributes))
    try:
        _call("syscall", LANDLOCK_RESTRICT_SELF, ruleset)
    finally:
        os.close(ruleset)
    self_checks.cannot_open_files()


def seccomp_program(machine: str) -> bytes:
    """Return the filter for this machine, as classic BPF.

    A call made for another architecture kills the process. An unlisted call, or a request for executable memory, gets
    EPERM. An instruction is (opcode, how many to skip if true, how many if false, operand).
    """
    column, arch = MACHINES[machine]
    program = [(_LOAD, 0, 0, _ARCH_AT), (_JUMP_IF_EQUAL, 1, 0, arch), (_RETURN, 0, 0, _KILL), (_LOAD, 0, 0, _NUMBER_AT)]
    for name, numbers in SYSCALLS.items():
        if (number := numbers[column]) is None:
            continue
        verdict = [(_RETURN, 0, 0, _ALLOW)]
        if name in ("mmap", "mprotect"):
            test = [(_LOAD, 0, 0, _THIRD_ARGUMENT_AT), (_JUMP_IF_ANY_BIT, 0, 1, mmap.PROT_EXEC)]
            verdict = [*test, (_RETURN, 0, 0, _DENY), *verdict]
        program += [(_JUMP_IF_EQUAL, 0, len(verdict), number), *verdict]
    program.append((_RETURN, 0, 0, _DENY))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def seccomp() -> None:
    """Install the filter on this process."""
    machine = os.uname().machine
    if machine not in MACHINES or sys.maxsize < 1 << 32:
        raise OSError("hookfold has a filter only for 64-bit Python on x86_64 and aarch64")
    program = seccomp_program(machine)
    instructions = ctypes.create_string_buffer(program)
    header = ctypes.create_string_buffer(struct.pack("HP", len(program) // 8, ctypes.addressof(instructions)))
    parent = os.getppid()
    _call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(header))
    self_checks.cannot_reach_out(parent)
