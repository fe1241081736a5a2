"""pandas and Arrow columns as read-only NumPy arrays. A device has no null, so a column with one is refused."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_column(data: Any) -> bool:
    return _is_pandas(data) or any(hasattr(type(data), name) for name in ("__arrow_c_array__", "__arrow_c_stream__"))


def column_values(data: Any) -> NDArray[Any]:
    values = (_from_pandas(data) if _is_pandas(data) else _from_arrow(data)).view()
    if values.dtype.kind not in "biuf":
        described = getattr(data, "dtype", getattr(data, "type", values.dtype))
        raise TypeError(f"Shoal has no type for a column of {described}: convert it to numbers or booleans first")
    values.flags.writeable = False
    return values


def _is_pandas(data: Any) -> bool:
    return hasattr(type(data), "to_numpy") and any(cls.__module__.startswith("pandas") for cls in type(data).__mro__)


def _refuse_nulls(count: int, name: Any, remedy: str) -> None:
    if count:
        column = "this column" if name is None else f"column {name!r}"
        nulls = "1 null" if count == 1 else f"{count:,} nulls"
        raise ValueError(f"{column} has {nulls}, which a device can't hold: use {remedy} first")


def _from_pandas(data: Any) -> NDArray[Any]:
    """NaN in a column of NumPy's floats is a number."""
    if getattr(data, "ndim", 1) == 2:
        columns = [column_values(column) for _, column in data.items()]
        return np.stack(columns, axis=1) if columns else np.empty(data.shape, np.float32)
    if not isinstance(getattr(data.dtype, "base", None), np.dtype) or data.dtype.kind == "O":
        _refuse_nulls(int(np.sum(data.isna())), getattr(data, "name", None), ".fillna(value) or .dropna()")
    return np.asarray(data.to_numpy(dtype=getattr(data.dtype, "numpy_dtype", None)))


def _from_arrow(data: Any) -> NDArray[Any]:
    try:
        import pyarrow as arrow
    except ImportError:
        raise TypeError(f"reading a {type(data).__name__} as an Arrow column needs pyarrow: install it") from None
    if not isinstance(data, arrow.Array | arrow.ChunkedArray):
        data = (arrow.array if hasattr(data, "__arrow_c_array__") else arrow.chunked_array)(data)
    if isinstance(data, arrow.ChunkedArray):
        data = data.chunk(0) if data.num_chunks == 1 else data.combine_chunks()
    if arrow.types.is_struct(data.type):
        raise TypeError("this is a table: pass one of its columns, or a tuple of them")
    if arrow.types.is_dictionary(data.type):
        data = data.dictionary_decode()
    _refuse_nulls(data.null_count, None, ".fill_null(value) or .drop_null()")
    if arrow.types.is_fixed_size_list(data.type):
        items = _from_arrow(data.flatten())
        return items.reshape(len(data), data.type.list_size, *items.shape[1:])
    return np.asarray(data.to_numpy(zero_copy_only=False))
