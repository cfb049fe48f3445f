"""Reads one commit's files from a git URL. Nothing is checked out, so no hook, filter or submodule comes into play."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from hookfold.host.plugin_store.errors import Rejected
from hookfold.host.plugin_store.tree import Allowance, is_git_metadata
from hookfold.host.plugins.pin import MAX_MB
from hookfold.protocol.text import clip

#: More than a plugin may hold, since it may be one folder of a larger repository.
MAX_DOWNLOAD_MB = 4 * MAX_MB
MAX_SECONDS = 300
_MAX_LISTING_MB = 4
#: git's modes for a symlink and for an executable file.
_LINK = b"120000"
_EXECUTABLE = b"100755"
_SETTINGS = ("core.hooksPath=/dev/null", "fetch.unpackLimit=1", "gc.auto=0", "maintenance.auto=false")
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
#: Set inside a git hook, where they point at the user's own repository.
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_QUARANTINE_PATH")


class _GitFailed(Rejected):
    """git itself reported an error. Unlike a stop at a limit, that may be worth another kind of fetch."""


@contextlib.contextmanager
def _deferring_signals() -> Iterator[list[int]]:
    """Yield a list that gets the signals which ask this process to end. Their own handlers run only afterwards.

    A handler that raises within `Popen` loses the child. Within `wait` it can leave a lock held, and so hang the next.
    """
    signals: list[int] = []
    try:
        with contextlib.ExitStack() as handlers:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if callable(signal.getsignal(number)) and threading.current_thread() is threading.main_thread():
                    handlers.callback(signal.signal, number, signal.signal(number, lambda n, _: signals.append(n)))
            yield signals
    finally:
        for sent in signals:
            signal.raise_signal(sent)


def without_credentials(text: str) -> str:
    """Return the text with `***` for the login and the query of each URL, where a token may stand.

    The login `git@` is kept, since it is no secret.
    """
    text = re.sub(r"(?<=://)(?!/|git@)[^\n]*@", "***@", text)
    return re.sub(r"(://[^\s?]*\?)[^\s']+", r"\1***", text)


def export(url: str, ref: str | None, subdir: Path, scratch: Path) -> tuple[Path, str]:
    """Write the files of `subdir` at `ref` to a folder under `scratch`. Return that folder and the commit's id.

    The links among those files are not yet checked.
    """
    if url.startswith("-") or not url.isprintable():
        raise Rejected(f"{without_credentials(url)!r} is not a git URL")
    if ref is not None and not re.fullmatch(r"[^-+^\s:*\0][^\s:*\0]*", ref):
        raise Rejected(f"{ref!r} is not a branch, a tag or a commit")
    if not shutil.which("git"):
        raise Rejected("a URL needs the `git` program, which is not on PATH")
    repository = _Repository(scratch / "git")
    try:
        commit = repository.fetch(url, ref or "HEAD")
        repository.write_files(commit, subdir, scratch / "files")
    except _GitFailed as error:
        raise Rejected(f"git could not read {without_credentials(url)}: {error}") from None
    return scratch / "files", commit


class _Repository:
    """A scratch bare repository, into which one commit is fetched.

    `export` makes one in its caller's scratch folder, and it goes with that folder. Every git command in it runs under
    limits on time, on output and on the folder's size.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._environment = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
        self._environment |= _ENVIRONMENT
        folder.mkdir()

    def fetch(self, url: str, ref: str) -> str:
        """Fetch what `ref` names, with as little history as the server allows, and return its commit's id."""
        # git cannot fetch between SHA-1 and SHA-256. The variable overrules the user's default, and old gits ignore it.
        self._environment["GIT_DEFAULT_HASH"] = self._hash_of(url)
        self._run("init", "--bare", "--template=")
        fetch = "fetch", "--quiet", "--no-tags", "--no-recurse-submodules"
        found = "FETCH_HEAD"
        try:
            self._run(*fetch, "--depth=1", "--", url, ref)
        except _GitFailed:
            if re.fullmatch("[0-9a-f]{4,64}", ref):  # a server does not look up an abbreviated commit
                self._run(*fetch, "--", url, "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
                found = ref
            else:  # a server of static files cannot leave the history out
                self._run(*fetch, "--", url, ref)
        return self._run("rev-parse", "--verify", f"{found}^{{commit}}").decode().strip()

    def _hash_of(self, url: str) -> str:
        """Return the hash function of the repository at `url`, which the length of its ids shows."""
        first_id = self._run("ls-remote", "--", url).partition(b"\t")[0]
        return "sha256" if len(first_id) == 64 else "sha1"

    def write_files(self, commit: str, subdir: Path, target: Path) -> None:
        """Write the commit's files beneath `subdir` to `target`, once all of them have been measured."""
        listing = self._run("ls-tree", "-rlz", commit, "--", subdir.as_posix(), most_output_mb=_MAX_LISTING_MB)
        allowance = Allowance()
        blobs = []
        for entry in listing.split(b"\0")[:-1]:
            about, _, path = entry.partition(b"\t")
            mode, kind, blob, size = about.split()
            name = Path(os.fsdecode(path))
            if name.is_absolute() or ".." in name.parts:
                raise Rejected(f"{name} leads out of the source's folder")
            if kind == b"blob" and not is_git_metadata(name):
                if not size.isdigit():
                    raise _GitFailed(f"it lacks the contents of {name}")
                allowance.spend(name, int(size))
                blobs.append((target / name, mode, blob, int(size)))
        for folder in {target, *(file.parent for file, *_ in blobs)}:  # first, so that no link can stand in for one
            folder.mkdir(parents=True, exist_ok=True)
        # git gives each blob as a line of heading, its bytes, and a newline.
        contents = self._run("cat-file", "--batch", given=b"".join(blob + b"\n" for _, _, blob, _ in blobs))
        end = -1
        for file, mode, _, length in blobs:
            start = contents.index(b"\n", end + 1) + 1
            end = start + length
            data = contents[start:end]
            if mode == _LINK:
                file.symlink_to(os.fsdecode(data.partition(b"\0")[0]))
            else:
                with file.open("xb") as opened:
                    opened.write(data)
                file.chmod(0o755 if mode == _EXECUTABLE else 0o644)

    def _run(self, *arguments: str, given: bytes = b"", most_output_mb: int = 2 * MAX_MB) -> bytes:
        """Run git with `given` as its input, and return its output.

        It gets a session of its own, so that ssh has no terminal to ask at, and so that all of it can be stopped. It is
        not run by `base/children.py`, since no event loop is running here and the download's size must be watched.
        """
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        argv = ["git", f"--git-dir={self._folder / 'objects.git'}", "--literal-pathspecs", *settings, *arguments]
        stdin, stdout, stderr = (self._folder / name for name in ("stdin", "stdout", "stderr"))
        stdin.write_bytes(given)
        with _deferring_signals() as signals:
            with stdin.open("rb") as into, stdout.open("wb") as out, stderr.open("wb") as err:
                git = subprocess.Popen(
                    argv, stdin=into, stdout=out, stderr=err, env=self._environment, start_new_session=True
                )
            deadline = time.monotonic() + MAX_SECONDS
            try:
                while git.returncode is None and not signals:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        git.wait(0.05)
                    if stdout.stat().st_size > most_output_mb << 20:
                        raise Rejected("the source is over the limit: it holds too many files")
                    if self._size() > (MAX_DOWNLOAD_MB << 20) + stdout.stat().st_size:
                        raise Rejected(f"the repository is over the limit of {MAX_DOWNLOAD_MB} MB")
                    if time.monotonic() > deadline:
                        raise Rejected(f"git did not finish in {MAX_SECONDS} s")
            finally:
                if git.returncode is None:
                    os.killpg(git.pid, signal.SIGKILL)
                    git.wait()
        if git.returncode:
            said = clip(stderr.read_text(errors="replace"), 100_000)
            raise _GitFailed(clip(" ".join(without_credentials(said).split())))
        return stdout.read_bytes()

    def _size(self) -> int:
        total = 0
        for folder, _, names in os.walk(self._folder):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # git renames what it has finished
                    total += os.lstat(os.path.join(folder, name)).st_size
        return total
