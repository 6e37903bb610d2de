"""A kernel's parameters, and what their annotations mean."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from despina.frontend.signatures import ELEMENT_TYPES

if TYPE_CHECKING:
    import inspect


def annotation_name(annotation: Any) -> str:
    """An annotation as signatures would spell it: "i32", "*fp16", or "*kfp16" if read-only."""
    if hasattr(annotation, "element_ty"):
        constant = "k" if getattr(annotation, "const", False) else ""
        return f"*{constant}{annotation_name(annotation.element_ty)}"
    if not isinstance(annotation, str):
        return annotation_name(
            annotation.__name__ if isinstance(annotation, type) else str(annotation)
        )
    text = annotation.strip().strip("'\"")
    if text.startswith("const ") and "*" in text:
        return "*k" + annotation_name(text.removeprefix("const "))[1:]
    if text.startswith("*") or text.endswith("*"):
        return "*" + annotation_name(text.strip("*"))
    name = text.rpartition(".")[2] if "[" not in text else text
    return ELEMENT_TYPES.get(name.removesuffix("_t"), name)


class KernelParam:
    def __init__(
        self,
        num: int,
        param: inspect.Parameter,
        do_not_specialize: bool,
        do_not_specialize_on_alignment: bool,
    ) -> None:
        self.num = num
        self.name = param.name
        self.is_starred = param.kind is param.VAR_POSITIONAL
        self.default = param.default
        self.has_default = param.default is not param.empty
        self.do_not_specialize = do_not_specialize
        self.do_not_specialize_on_alignment = do_not_specialize_on_alignment

        annotated = param.annotation is not param.empty and param.annotation is not None
        self.annotation = annotation_name(param.annotation) if annotated else ""
        self.is_constexpr = "constexpr" in self.annotation
        self.is_const = self.annotation == "const" or self.annotation.startswith("*k")
        element = self.annotation.removeprefix("*k").removeprefix("*")
        self.annotation_type = self.annotation if element in ELEMENT_TYPES else ""
        """The type that the annotation fixes, if it fixes one."""

    def spelling_of(self, kind: Any) -> Any:
        """An argument's type as the signature has it, where a pointer may be read-only."""
        is_writable_pointer = isinstance(kind, str) and kind[0] == "*" and kind[1] != "k"
        return "*k" + kind[1:] if self.is_const and is_writable_pointer else kind

    def rule(self) -> tuple[Any, ...]:
        """As the native dispatcher takes it."""
        return (
            self.name,
            self.is_constexpr,
            not self.do_not_specialize,
            not self.do_not_specialize_on_alignment,
            self.name in ("num_warps", "num_stages", "maxnreg"),
            self.annotation_type,
            *([self.default] if self.has_default else []),
        )
