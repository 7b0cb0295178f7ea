"""The ways to get a program. Each fills an empty folder with `bin/NAME`, or raises Unavailable."""

from __future__ import annotations

import http.client
import os
import platform
import shutil
import tarfile
import tempfile
import urllib.request
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Protocol

from tools.cache import Unavailable, locked, run

_CONNECT_SECONDS = 5
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Route(Protocol):
    @property
    def key(self) -> str:
        """Names the cache folder, so it changes with the version."""

    def fill(self, folder: Path) -> None: ...


@dataclass(frozen=True)
class Release:
    """The makers' own archive. `url` may hold {version}, {os} and {arch}."""

    name: str
    version: str
    url: str
    programs: tuple[str, ...]

    @property
    def key(self) -> str:
        return f"{self.name}-{self.version}-release"

    def fill(self, folder: Path) -> None:
        if os.environ.get("STUCK_PARTS_RELEASES") == "off":
            raise Unavailable("STUCK_PARTS_RELEASES is off")
        machine = platform.machine()
        url = self.url.format(
            version=self.version, os=platform.system().lower(), arch=_ARCHITECTURES.get(machine, machine)
        )
        try:
            with urllib.request.urlopen(url, timeout=_CONNECT_SECONDS) as answer, tempfile.TemporaryFile() as download:
                shutil.copyfileobj(answer, download)
                download.seek(0)
                with tarfile.open(fileobj=download, mode="r:gz") as archive:
                    self._take_programs(archive, folder / "bin")
        except (OSError, EOFError, http.client.HTTPException, tarfile.TarError, zlib.error) as error:
            raise Unavailable(f"{url}: {error}") from error

    def _take_programs(self, archive: tarfile.TarFile, target: Path) -> None:
        # Only the base names are used, so no path in the archive can lead out of the folder.
        members = {PurePosixPath(member.name).name: member for member in archive if member.isfile()}
        target.mkdir()
        for program in self.programs:
            if program not in members or not (source := archive.extractfile(members[program])):
                raise Unavailable(f"the archive of {self.name} holds no {program}")
            with (target / program).open("wb") as file:
                shutil.copyfileobj(source, file)
            (target / program).chmod(0o755)


@dataclass(frozen=True)
class GoProgram:
    """A program built from its Go module. This takes minutes."""

    name: str
    package: str
    version: str

    @property
    def key(self) -> str:
        return f"{self.name}-{self.version}-go"

    def fill(self, folder: Path) -> None:
        # `go install` refuses a module that has replace directives, as Jaeger's does.
        with locked("go"):
            run("go", "mod", "init", "part", cwd=folder)
            run("go", "get", "-tool", f"{self.package}@{self.version}", cwd=folder)
            run("go", "build", "-o", f"bin/{self.name}", self.package, cwd=folder)


@dataclass(frozen=True)
class CollectorBuild:
    """The stock OpenTelemetry Collector with only the components named, made by its own builder. This takes minutes."""

    name: str
    version: str
    components: dict[str, tuple[str, ...]]

    @property
    def key(self) -> str:
        return f"{self.name}-{self.version}-{zlib.crc32(repr(self.components).encode()):08x}-go"

    def fill(self, folder: Path) -> None:
        lines = [f"dist: {{name: {self.name}, version: {self.version}, output_path: bin}}"]
        for kind, modules in self.components.items():
            lines += [f"{kind}:", *(f"  - gomod: {module} v{self.version}" for module in modules)]
        (folder / "manifest.yaml").write_text("\n".join(lines) + "\n")
        builder = f"go.opentelemetry.io/collector/cmd/builder@v{self.version}"
        with locked("go"):
            run("go", "run", builder, "--config", "manifest.yaml", cwd=folder)


@dataclass(frozen=True)
class CondaPackage:
    name: str
    version: str

    @property
    def key(self) -> str:
        return f"{self.name}-{self.version}-conda"

    def fill(self, folder: Path) -> None:
        client = next((name for name in ("micromamba", "mamba", "conda") if shutil.which(name)), "micromamba")
        channel = ("--override-channels", "-c", "conda-forge")
        run(client, "create", "-y", "-p", folder / "env", *channel, f"{self.name}={self.version}")
        (folder / "bin").symlink_to("env/bin")


@dataclass(frozen=True)
class DebianPackages:
    """Unpacked, not installed: that needs no root, and starts no service that listens on every interface."""

    packages: tuple[str, ...]
    optional: tuple[str, ...] = ()
    """Packages that only some releases have."""

    @property
    def key(self) -> str:
        return f"{self.packages[0]}-debian"

    def fill(self, folder: Path) -> None:
        _update_apt()
        known = [name for name in self.optional if name in run("apt-cache", "pkgnames", name).split()]
        run("apt-get", "download", *self.packages, *known, cwd=folder)
        for archive in list(folder.glob("*.deb")):
            run("dpkg-deb", "--extract", archive, folder)
            archive.unlink()
        (folder / "bin").symlink_to("usr/bin")


def install_with_apt(*packages: str) -> None:
    """For programs that need many system libraries, and so cannot simply be unpacked."""
    if os.geteuid():
        raise Unavailable("apt-get needs root")
    _update_apt()
    with locked("apt"):
        install = ("apt-get", "install", "-y", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=600")
        run(*install, *packages, env={"DEBIAN_FRONTEND": "noninteractive"})


def _update_apt() -> None:
    # A fresh container has no package lists. Without root, the lists that are there have to do.
    if not os.geteuid():
        with locked("apt"):
            run("apt-get", "update")
