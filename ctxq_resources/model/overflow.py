"""The error for a forward pass whose values are not finite."""

from ctxq_resources.errors import CtxqError


def overflow(dtype: str) -> CtxqError:
    if dtype == "float16":
        return CtxqError(
            "the model's values are not finite: they overflow float16. "
            "Set `model: {name: ..., dtype: bfloat16}`, or float32"
        )
    return CtxqError(f"the model's values are not finite with `dtype: {dtype}`. Its weights may be damaged")
