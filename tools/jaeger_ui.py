"""A user interface for a Jaeger that was built from its Go module, which holds only a placeholder page."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from tools.cache import Unavailable, cached
from tools.native import NativeStack, fetch
from tools.parts import part
from tools.processes import Process, free_port


def show_ui(stack: NativeStack) -> None:
    """Restarts the stack's Jaeger with borrowed files, unless it has an interface of its own."""
    if b"jaeger-ui-root" not in (fetch(stack.layout.url("jaeger", 16686)) or b""):
        files = borrowed_files()
        stack.processes["jaeger"].stop()
        stack.start("jaeger", [f"--set=extensions.jaeger_query.ui.assets_path={files}"])


def borrowed_files() -> Path:
    """The interface of Jaeger 1.31, the one build of it that a package registry has."""
    return cached("jaeger-ui-1.31.0", _copy_from_old_server)


def _copy_from_old_server(folder: Path) -> None:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [
        part("jaeger-query"),
        f"--query.http-server.host-port=127.0.0.1:{port}",
        f"--query.grpc-server.host-port=127.0.0.1:{free_port()}",
        f"--admin.http.host-port=127.0.0.1:{free_port()}",
    ]
    variables = {"SPAN_STORAGE_TYPE": "memory", "JAEGER_DISABLED": "true"}
    with tempfile.TemporaryDirectory() as scratch, Process(command, Path(scratch, "log"), variables) as server:
        index = server.wait_for(lambda: fetch(url), what="jaeger-query to start")
        (folder / "index.html").write_bytes(index)
        _copy_listing(f"{url}/static/", folder / "static")


def _copy_listing(url: str, folder: Path) -> None:
    folder.mkdir()
    # The listing shows the compressed files, which are served under their plain names.
    for name in re.findall(r'<a href="(\w[\w.~-]*?/?)(?:\.gz)?">', _get(url).decode()):
        if name.endswith("/"):
            _copy_listing(url + name, folder / name)
        elif not name.endswith(".map"):
            (folder / name).write_bytes(_get(url + name))


def _get(url: str) -> bytes:
    if (body := fetch(url)) is None:
        raise Unavailable(f"jaeger-query did not serve {url}")
    return body
