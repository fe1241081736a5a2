"""Reads a model's file, and the tensors in it or beside it."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, SparseTensorProto, TensorProto, numpy_helper

from shoal.onnx.tensors import Tensor

_LFS_POINTER = b"version https://git-lfs"


def read_model(source: str | os.PathLike[str] | bytes | ModelProto) -> tuple[ModelProto, Path | None]:
    """The model without its external data, and its file if it has one."""
    path = None
    if isinstance(source, ModelProto):
        model = source
    elif isinstance(source, bytes):
        model = _parse(source, "the data")
    elif isinstance(source, str | os.PathLike):
        path = Path(source).absolute()
        model = _parse(path.read_bytes(), str(source))
    else:
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    if not model.graph.output or not model.opset_import:
        missing = "opset" if model.graph.output else "graph with outputs"
        raise ValueError(f"{path or 'this'} isn't an ONNX model, or is cut short: it has no {missing}")
    return model, path


def _parse(data: bytes, subject: str) -> ModelProto:
    if data.startswith(_LFS_POINTER):
        raise ValueError(f"{subject} is a Git LFS pointer, not an ONNX model: fetch the model with `git lfs pull`")
    try:
        return ModelProto.FromString(data)
    except DecodeError:
        raise ValueError(f"{subject} isn't an ONNX model, or is damaged or cut short") from None


def read_tensor(proto: TensorProto, model_path: Path | None) -> Tensor:
    if proto.data_location == TensorProto.EXTERNAL:
        data = _external_data(proto, model_path)
        proto = TensorProto(name=proto.name, data_type=proto.data_type, dims=proto.dims, raw_data=data)
    try:
        if min(proto.dims, default=0) < 0:
            raise ValueError("it has a negative size")
        return numpy_helper.to_array(proto)
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"the model's tensor {proto.name!r} of shape {proto.dims} is damaged: {error}") from None


def read_sparse_tensor(proto: SparseTensorProto, model_path: Path | None) -> Tensor:
    values, indices = read_tensor(proto.values, model_path), read_tensor(proto.indices, model_path)
    dense = np.zeros(math.prod(proto.dims), values.dtype)
    try:
        dense[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), proto.dims)] = values
    except (ValueError, IndexError) as error:
        raise ValueError(f"the model's sparse tensor {proto.values.name!r} is damaged: {error}") from None
    return dense.reshape(proto.dims)


def _external_data(proto: TensorProto, model_path: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location = entries.get("location", "")
    subject = f"the model keeps its tensor {proto.name!r} in {location!r}"
    if model_path is None:
        raise ValueError(f"{subject}: load it by its path, so that its folder is known")
    path = (model_path.parent / location).resolve()
    # In a cache such as Hugging Face's, the model and its data are both links into one other folder.
    is_inside = path.is_relative_to(model_path.parent.resolve()) or path.parent == model_path.resolve().parent
    if Path(location).anchor or ".." in Path(os.path.normpath(location)).parts or not is_inside:
        raise ValueError(f"{subject}, which is outside the model's folder")
    if not path.is_file():
        raise FileNotFoundError(f"{subject}, but {model_path.parent} has no such file")
    size, numbers = path.stat().st_size, [entries.get(key, "0") for key in ("offset", "length")]
    if not all(map(str.isdecimal, numbers)):
        raise ValueError(f"{subject}, with a damaged offset or length")
    offset, length = map(int, numbers)
    if offset + length > size:
        raise ValueError(f"{subject}, which is cut short: it has {size} bytes, and needs {offset + length}")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length if "length" in entries else -1)
