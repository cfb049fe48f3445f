"""Whose a path is: the project's, the user's own, the system's, or nobody's."""

import re
from typing import NamedTuple

from hookfold.sandbox.shell import Script

SCRATCH = re.compile(r"(/private)?/(tmp|var/tmp|var/folders/[^/]+/[^/]+/[TC])/|/dev/shm/|/run/user/\d+/")
#: What a tool fetches or builds again. All of `~/.cache` is too much, since some tools keep more than a cache there.
CACHE = re.compile(
    r"/(\.cache|Library/Caches)/[^/*]|/var/cache/(apk|apt|dnf|pacman|yum)|/var/lib/apt/lists"
    r"|/(node_modules|__pycache__|\.(pytest|mypy|ruff)_cache|\.next|DerivedData|\.npm/_\w+|\.pnpm-store|pnpm/store|\.ccache"
    r"|\.(yarn|yarn/berry|composer|ivy2|bundle)/cache|\.gradle/(caches|daemon|wrapper)|\.m2/repository|\.nuget/packages"
    r"|\.cargo/(registry|git)|go/pkg/mod|\.bun/install/cache|\.pub-cache|\.cocoapods/repos|\.node-gyp|tmp/cache)(/|$)"
)
DISK = re.compile(r"/dev/([hsv]d[a-z*?\[]|xvd|nvme|mmcblk|r?disk|md\d|dm-|mapper/|loop\d)")
SYSTEM = re.compile(r"(?i)((/private)?/etc|/usr|/boot|/s?bin|/lib(64)?|/System|/Library)(/|$)")


class Scene(NamedTuple):
    """The text that is being judged, with the agent's folder, the project's and the user's home."""

    text: str
    script: Script
    cwd: str
    root: str
    home: str


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def is_scratch(path: str, scene: Scene) -> bool:
    """Return whether a path is in a temporary folder, and is apart from any project or home that is there too."""
    is_kept = any(
        is_within(path, folder) or is_within(folder, path) for folder in (scene.root, scene.home) if folder != "/"
    )
    return SCRATCH.match(path) is not None and not is_kept
