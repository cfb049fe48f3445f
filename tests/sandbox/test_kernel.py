import ctypes
import ctypes.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import psutil
import pytest
from support import EXAMPLES, ROOT, hookfold, linux_only

from hookfold.host import Limits
from hookfold.host.audit import probes as audit
from hookfold.host.pool import launch

pytestmark = [linux_only, pytest.mark.real_launch]
NOBODY = 65534


def test_audit_shows_every_limit_holding_beside_a_control_and_reports_on_plugins():
    done = hookfold(
        "audit",
        "--json",
        "--plugin",
        EXAMPLES / "guard",
        "--plugin",
        EXAMPLES / "formatter",
        "--prepend",
        EXAMPLES / "policy",
    )
    report = json.loads(done.stdout)
    assert (done.returncode, len(report["limits"])) == (0, 12)
    assert {(row["verdict"], row["control"]) for row in report["limits"]} == {("holds", "succeeded")}
    rows = [
        (row["name"], row["tier"], row["grant"], row["events"], row["shares_worker_with"]) for row in report["plugins"]
    ]
    assert rows == [
        ("policy", "prepend", {}, ["tool.call", "tool.check"], []),
        ("guard", "user", {}, ["tool.call"], []),
        ("formatter", "user", {"run": ["ruff"]}, ["tool.call"], []),
    ]


def test_audit_says_who_shares_a_worker(lab):
    plugins = [lab.hook("a"), lab.hook("b"), lab.hook("closed", on='"tool.call", fail="closed"')]
    report = json.loads(hookfold("audit", "--json", *(f"--plugin={plugin}" for plugin in plugins)).stdout)
    assert [row["shares_worker_with"] for row in report["plugins"]] == [["b"], ["a"], []]


def sabotaged(monkeypatch, code):
    real = launch.command

    def command(*arguments):
        argv = real(*arguments)
        argv[5] = argv[5].replace("from hookfold", f"import hookfold.sandbox.linux as linux; {code}; from hookfold")
        return argv

    monkeypatch.setattr(launch, "command", command)
    return audit.try_limits(Limits())


def test_without_seccomp_the_audit_fails_and_landlock_still_guards_files(monkeypatch):
    tried = sabotaged(monkeypatch, "linux.MACHINES.clear()")
    verdicts = {finding.limit: finding.verdict for finding in tried.findings}
    assert tried.layers["seccomp"] is not None
    assert [verdicts[name] for name in ("chmod a file", "make a socket", "fork")] == ["fails"] * 3
    assert verdicts["read a file"] == ("fails" if tried.layers["landlock"] else "holds")


def test_the_audit_fails_if_a_worker_inherits_from_the_host(monkeypatch):
    def spawn(argv, descriptor):
        os.set_inheritable(descriptor, True)
        return subprocess.Popen(argv, stderr=subprocess.PIPE, close_fds=False)

    monkeypatch.setattr(launch, "spawn", spawn)
    failing = [finding.limit for finding in audit.try_limits(Limits()).findings if finding.verdict == "fails"]
    assert failing == ["inherit a variable", "inherit a descriptor"]


def interpreter_for_nobody():
    for python in (
        os.path.realpath(sys.executable),
        shutil.which(f"python3.{sys.version_info.minor}", path="/usr/bin"),
    ):
        if python and all(path.stat().st_mode & 0o001 for path in (Path(python), *Path(python).parents)):
            return python
    pytest.skip("no interpreter of this version can be run by another user")


@pytest.mark.slow
@pytest.mark.skipif(os.getuid() != 0, reason="the other tests already run as a user who is not root")
def test_the_limits_hold_for_a_user_who_is_not_root():
    python, site = interpreter_for_nobody(), Path(msgspec.__file__).parents[1]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for name in ("host", "worker", "protocol", "sandbox"):
            shutil.copytree(ROOT / name, Path(folder, "hookfold", name))
        for name in (
            *launch._WORKER_NEEDS,
            "RestrictedPython",
            "sniffio",
            "idna",
            "anyio",
            "psutil",
            "platformdirs",
            "typing_extensions.py",
        ):
            if (site / name).exists():
                (shutil.copytree if (site / name).is_dir() else shutil.copy)(site / name, Path(folder, name))
        code = "import os, hookfold.host as h, hookfold.host.audit.probes as a\n"
        code += "print(os.getuid(), *{finding.verdict for finding in a.try_limits(h.Limits()).findings})"
        done = subprocess.run(
            [python, "-c", code],
            cwd=folder,
            env={},
            user=NOBODY,
            group=NOBODY,
            extra_groups=[],
            capture_output=True,
            text=True,
        )
    assert (done.stdout, done.stderr) == (f"{NOBODY} holds\n", "")


async def test_a_serving_worker_is_confined_as_the_kernel_tells_it(lab):
    async with lab.open(user=[lab.hook("p")], limits=Limits(memory_mb=300)) as host:
        worker = psutil.Process(host.workers[0].pid)
        status = Path(f"/proc/{worker.pid}/status").read_text()
        assert "NoNewPrivs:\t1" in status
        assert "Seccomp:\t2" in status
        soft, hard = worker.rlimit(psutil.RLIMIT_AS)
        assert soft == hard and 290 << 20 < hard - worker.memory_info().vms <= 302 << 20
        assert worker.environ() == {}
        assert [file.path for file in worker.open_files() if "memfd" not in file.path] == []
        assert os.getsid(worker.pid) == worker.pid


def test_a_serving_worker_does_not_import_the_probes():
    code = "import sys, hookfold.worker.main; print(sorted(m for m in sys.modules if 'probes' in m or '.host' in m))"
    assert subprocess.run([sys.executable, "-I", "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.skipif(not ctypes.util.find_library("seccomp"), reason="needs libseccomp")
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_system_call_numbers_agree_with_libseccomp(machine):
    from hookfold.sandbox import linux

    library = ctypes.CDLL(ctypes.util.find_library("seccomp"))
    library.seccomp_arch_resolve_name.restype = ctypes.c_uint32
    column, arch = linux.MACHINES[machine]
    assert library.seccomp_arch_resolve_name(machine.encode()) == arch
    ours = {name: numbers[column] for name, numbers in linux.SYSCALLS.items()}
    ours |= {
        "landlock_create_ruleset": linux.LANDLOCK_CREATE_RULESET,
        "landlock_restrict_self": linux.LANDLOCK_RESTRICT_SELF,
    }
    theirs = {name: library.seccomp_syscall_resolve_name_arch(ctypes.c_uint32(arch), name.encode()) for name in ours}
    assert ours == {name: number if number >= 0 else None for name, number in theirs.items()}
