"""Where named datasets are kept, and how they get there: resumably, and never half."""

import shutil
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from wavescale.common.cache import require_may_download
from wavescale.common.errors import UserError
from wavescale.common.options import format_size
from wavescale.common.progress import Progress, log
from wavescale.common.resources import cache_folder, free_disk
from wavescale.datasets.config import NamedConfig

BLOCK_BYTES = 2**16
TIMEOUT_SECONDS = 30
RETRY_SECONDS = (0.5, 2.0)
"""The waits after attempts in a row that brought no byte."""


def dataset_root(config: NamedConfig) -> Path:
    return Path(config.root).expanduser().absolute() if config.root else cache_folder() / "datasets"


def fetch_file(url: str, target: Path) -> None:
    with _alone_writing(target):
        if not target.exists():
            download(url, target)


def fetch_folder(url: str, top: str, folder: Path) -> None:
    """Make `folder` from the folder `top` of the zip archive at `url`."""
    archive = folder.with_name(f"{top}.zip")
    with _alone_writing(folder):
        if not (folder / "raw").exists():
            if not (users_own := archive.exists()):
                download(url, archive)
            unpack(archive, top, folder)
            if not users_own:
                archive.unlink()


@contextmanager
def _alone_writing(target: Path) -> Iterator[None]:
    """Waits for any other job that is fetching `target`, which may therefore exist by then."""
    from filelock import FileLock

    require_may_download(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name}.lock")):
            yield
    except OSError as error:
        raise UserError(
            f"{target} is missing and cannot be written ({error}). Set data.root to the folder "
            "that holds the dataset, or to one with room for it."
        ) from error


def download(url: str, target: Path) -> None:
    """Download to `target`, continuing from whatever an earlier attempt left."""
    import requests

    partial = target.with_name(f"{target.name}.part")
    partial.touch()
    log.info("Downloading %s to %s", url, target.parent)
    waits, furthest = iter(RETRY_SECONDS), partial.stat().st_size
    while True:
        try:
            _continue_download(url, partial)
            break
        except requests.RequestException as error:
            if partial.stat().st_size > furthest:
                waits, furthest = iter(RETRY_SECONDS), partial.stat().st_size
            elif (wait := next(waits, None)) is not None:
                time.sleep(wait)
            else:
                raise UserError(
                    f"{target} is missing, and downloading it from {url} failed ({error}). Set "
                    "data.root to the folder that holds the dataset, save the file there yourself, "
                    "or repeat the command to continue."
                ) from error
    partial.rename(target)
    partial.with_suffix(".version").unlink(missing_ok=True)


def _continue_download(url: str, partial: Path) -> None:
    import requests

    version, done = partial.with_suffix(".version"), partial.stat().st_size
    headers = {"Accept-Encoding": "identity"}
    if done:
        headers["Range"] = f"bytes={done}-"
    if done and version.exists() and (seen := version.read_text()):
        headers["If-Range"] = seen  # A file that has changed since is sent whole.
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if response.status_code == requests.codes.range_not_satisfiable:
            return  # An earlier attempt got the last byte.
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            done = 0
            partial.write_bytes(b"")
        version.write_text(response.headers.get("Last-Modified", ""))
        rest = int(response.headers.get("Content-Length", 0))
        _require_room(partial.parent, rest, url)
        total = done + rest if rest else None
        with partial.open("ab") as file, Progress("Downloading", total, "B", done) as progress:
            for block in response.iter_content(BLOCK_BYTES):
                progress.advance(file.write(block))


def unpack(archive: Path, top: str, folder: Path) -> None:
    """Unpack the archive's folder `top` as `folder`, where `raw/` appears last."""
    draft = folder.with_name(f".{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = _members_under(zipped, top)
            size = sum(member.file_size for member, _ in members)
            _require_room(folder.parent, size, str(archive))
            with Progress("Unpacking", size, "B") as progress:
                for member, name in members:
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    with zipped.open(member) as packed, (draft / name).open("wb") as file:
                        while block := packed.read(2**20):
                            progress.advance(file.write(block))
        folder.mkdir(exist_ok=True)
        for entry in sorted(draft.iterdir(), key=lambda entry: entry.name == "raw"):
            if not (folder / entry.name).exists():
                entry.rename(folder / entry.name)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{archive} is damaged ({error}). Delete it and repeat.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _members_under(zipped: zipfile.ZipFile, top: str) -> list[tuple[zipfile.ZipInfo, Path]]:
    members = []
    for member in zipped.infolist():
        path = PurePosixPath(member.filename.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise UserError(
                f"{zipped.filename} is refused: its entry {member.filename!r} would unpack outside "
                "the dataset's folder. Delete it and get the archive from its publisher."
            )
        if path.parts[:1] == (top,) and len(path.parts) > 1 and not member.is_dir():
            members.append((member, Path(*path.parts[1:])))
    if not any(name.parts[0] == "raw" for _, name in members):
        raise UserError(f"{zipped.filename} has no folder {top}/raw. Delete it and repeat.")
    return members


def _require_room(folder: Path, size: int, what: str) -> None:
    if size > (free := free_disk(folder)):
        raise UserError(
            f"{what} needs {format_size(size)}, but {folder} has {format_size(free)} free. "
            "Make room, or set data.root to a folder on a larger disk."
        )
