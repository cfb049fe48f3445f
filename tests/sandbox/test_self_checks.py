"""A layer counts only if it is seen to hold. Without a wall, the shipped guards run and no other plugin does.

macOS is imitated: `sandbox_init` is played by Landlock and a seccomp filter, or by one of the ways in which it might
go wrong. That tests hookfold's handling of each outcome, and shows nothing of what macOS does.
"""

import json
import os
import subprocess
import sys

import pytest
from homes import Home
from support import HOOKFOLD, PATIENCE_SECONDS, linux_only

from hookfold.protocol.layers import why_unconfined

pytestmark = linux_only

#: Defines `filtered(call, action)`, which has one system call end in that way from now on, here and in each child.
FILTER = """
import ctypes, os, struct, sys
from hookfold.sandbox import linux

def filtered(number, action, first_argument=None):
    test = [] if first_argument is None else [(0x20, 0, 0, 16), (0x15, 0, 1, first_argument)]
    program = [(0x20, 0, 0, 0), (0x15, 0, len(test) + 1, number), *test, (6, 0, 0, action), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    linux.forbid_new_privileges()
    linux._call("prctl", 22, 2, ctypes.addressof(header))
"""
PRCTL = {"x86_64": 157, "aarch64": 167}.get(os.uname().machine)
#: What `prctl(PR_SET_SECCOMP)` then does: it fails with EINVAL, as under qemu, or reports success and does nothing.
BROKEN = {"refused": (0x50016, "Invalid argument"), "ignored": (0x50000, "a worker can still")}

MAC = """
import json, select, signal, time, types
from hookfold.sandbox import kernel, macos

def real():
    linux.SYSCALLS |= {"prlimit64": (302, 261)}
    linux.forbid_new_privileges()
    linux.seccomp()

def too_strict():
    del linux.SYSCALLS["setitimer"]
    real()

def sandbox_init(profile, flags, error):
    return eval(sys.argv[1]) or 0

macos.library = types.SimpleNamespace(sandbox_init=sandbox_init, sandbox_check=lambda *_: int(sys.argv[2]))
macos.TRIAL_SECONDS = 1 if "sleep" in sys.argv[1] else 60
kernel.macos, kernel.sys = macos, types.SimpleNamespace(platform="darwin")
layers = kernel.confine(64 << 20, os.getppid())
try:
    os.close(os.open("/", os.O_RDONLY))
except OSError:
    layers["can open files"] = False
else:
    layers["can open files"] = True
os.write(1, json.dumps(layers).encode())
os._exit(0)
"""


@pytest.mark.parametrize(
    ("init", "check", "why"),
    [
        ("real()", 1, None),
        ("real()", 0, "sandbox_check says that the worker is not confined"),
        ("None", 1, "a worker can still open a file"),
        ("linux.forbid_new_privileges() or filtered(257, 0x50001) or filtered(56, 0x50001)", 1, "a worker can still"),
        ("-1", 1, "sandbox_init failed"),
        ("ctypes.CDLL(None).sandbox_init", 1, "undefined symbol"),
        ("os.kill(os.getpid(), signal.SIGKILL)", 1, "was killed"),
        ("time.sleep(600)", 1, "stopped answering"),
        ("too_strict()", 1, "it also stops what a worker needs"),
    ],
)
def test_any_fault_of_the_macos_wall_only_makes_that_layer_missing(init, check, why):
    argv = [sys.executable, "-c", FILTER + MAC, init, str(check)]
    layers = json.loads(subprocess.run(argv, capture_output=True, check=True, timeout=PATIENCE_SECONDS).stdout)
    assert layers.pop("can open files") == (why is not None)
    assert (layers["rlimits"], layers["memory"]) == (None, None)
    assert why_unconfined(layers) is None if why is None else why in why_unconfined(layers)


def test_a_system_without_a_wall_is_never_taken_for_confined():
    assert "none for this system" in why_unconfined({"rlimits": None, "memory": None})
    assert "memory is missing" in why_unconfined({"rlimits": None, "seccomp": None})


@pytest.mark.slow
@pytest.mark.parametrize("how", BROKEN)
def test_without_seccomp_the_shipped_guards_run_another_plugin_is_refused_and_doctor_says_why(tmp_path, how):
    home, (action, why) = Home(tmp_path), BROKEN[how]
    without = f"{FILTER}\nfiltered({PRCTL}, {action}, 22)\nos.execv(sys.argv[1], sys.argv[1:])"

    def run(*arguments, code=0):
        argv = [sys.executable, "-c", without, *HOOKFOLD, *map(str, arguments)]
        done = subprocess.run(argv, env=home.environment, cwd=home.project, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    try:
        home.use("shell-guard@builtin", source=None)
        run("install", "codex")
        assert "seccomp is missing" in (report := run("doctor")) and why in report
        refusal = home.hook("codex", "PreToolUse-Bash", tool_input={"command": "git reset --hard"})
        assert "shell-guard (git)" in refusal["reason"]
        other = home.write("other/hooks.py", "def register(on, options): pass").parent
        assert "only shipped plugins load" in run("plugin", "add", other, "--yes", code=1)
        assert "other" not in home.config.read_text()

        observer = 'def register(on, options): on("turn.start", lambda api, e, next: next(e))'
        home.use("shell-guard@builtin", source=observer)
        assert "refused" in run("plugin", "list") and run("plugin", "disable", "mine")

        home.use("shell-guard@builtin")
        assert "only shipped plugins load" in run("doctor", code=1)
        assert "mine is not in force" in home.hook("codex", "PreToolUse-Bash")["reason"]
        home.use("shell-guard@builtin", more="[sandbox]\nrequired = false")
        assert "not allowed" in home.hook("codex", "PreToolUse-Bash", tool_input={"command": "STOP"})["reason"]
        home.use("shell-guard@builtin")
        assert "mine is not in force" in home.hook("codex", "PreToolUse-Bash")["reason"]
    finally:
        home.close()
