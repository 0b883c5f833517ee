"""Reading .npz files from anyone: nothing is unpickled, and nothing is unpacked past a limit."""

import lzma
import math
import os
import tokenize
import zipfile
import zlib
from typing import Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from untriad._base.errors import InputError
from untriad._base.memory import require

MAX_UNPACKED_BYTES = 4 * 2**30
_ENTRY = b"PK\x01\x02"  # begins each entry in a zip's list of members

# What zipfile, its codecs and NumPy's header parser raise on a damaged file.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    tokenize.TokenError,
    EOFError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def read_archive(
    path: str | os.PathLike[str], limit: int = MAX_UNPACKED_BYTES, *, only: str | None = None
) -> dict[str, NDArray[Any]]:
    """The arrays of a .npz file, by name, or `only` one. Their sizes are held against `limit` bytes first."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Give the path of a .npz file, not {type(path).__name__}.")
    try:
        with zipfile.ZipFile(os.path.expanduser(path)) as archive:
            members = [each for each in archive.infolist() if only is None or each.filename == f"{only}.npy"]
            size = sum(_unpacked_size(archive, member) for member in members)
            if size > limit:
                raise InputError(f"it unpacks to {size:,} bytes, and the limit is {limit:,}")
            require(size, "unpacking it")
            arrays = {}
            for member in members:
                with archive.open(member) as stream:
                    arrays[member.filename.removesuffix(".npy")] = npy.read_array(stream, allow_pickle=False)
                    if stream.read(1):  # the checksum is compared only at the end
                        raise ValueError(f"{member.filename} is longer than its header says")
            return arrays
    except InputError as error:
        raise InputError(f"Cannot read {path}: {str(error).rstrip('.')}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except _DAMAGE as error:
        raise InputError(f"Cannot read {path}: it is damaged, or is not a .npz file ({error}).") from error


def _unpacked_size(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    """The bytes that NumPy would allocate, which follow the array's own header and not the zip's."""
    if not member.filename.endswith(".npy"):
        raise InputError(f"it is not a .npz file, as it holds {member.filename!r}")
    if _ENTRY in member.extra + member.comment:  # no checksum covers the list, and a wrong length hides later entries
        raise ValueError("its list of arrays is broken")
    with archive.open(member) as stream:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{member.filename.removesuffix('.npy')!r} holds pickled Python objects, such as None or a sparse matrix, "
            "which are never loaded; save arrays of numbers only"
        )
    size = math.prod(shape) * dtype.itemsize
    if not 0 <= size <= member.file_size:
        raise ValueError(f"{member.filename} is shorter than its header says")
    return size
