"""StableHLO as text, bytecode or a portable artifact."""

import re
from typing import Any

from jax.extend.mlir import ir

from fusetune_compiler import stablehlo
from fusetune_compiler.ingest import guards
from fusetune_compiler.ingest.expansions import with_erfc
from fusetune_compiler.ingest.reader import Reader
from fusetune_compiler.ingest.text import check_brackets, code_of
from fusetune_compiler.ingest.types import leaves
from fusetune_compiler.ir.graph import Module
from fusetune_schemas.errors import ErrorCode, Refusal

MAGIC = b"ML\xefR"
_OPENING = re.compile(r'(?:\s|//[^\n]*)*+(?:module\b|func\.func\b|"builtin\.module"|"func\.func"|[#!]\w+ =)')


def is_mlir_bytecode(data: bytes) -> bool:
    return data.startswith(MAGIC)


def is_mlir_text(text: str) -> bool:
    return _OPENING.match(text) is not None


def read_mlir(source: str | bytes) -> Module:
    if isinstance(source, str):
        code = code_of(source)
        check_brackets(code)
        guards.check_instructions(code.count(" = stablehlo."))
    with guards.blaming("The module is invalid"):
        module: Any = stablehlo.parse(source)
        if isinstance(source, str) and "dense_resource<" in source:
            module = stablehlo.parse(_without_resources(str(module)))
    attributes = module.operation.attributes
    for what in ("replicas", "partitions"):
        if isinstance(count := attributes.get(f"mhlo.num_{what}"), ir.IntegerAttr):
            guards.check_devices(count.value, what)

    functions = stablehlo.functions(module)
    main = _entry(functions)
    graph = with_erfc(Reader(functions).read(main))
    if "hlo.token" in str(main.type):
        message = "The module takes or returns a token, so it has side effects, which cannot be checked."
        raise Refusal(ErrorCode.FORBIDDEN_OPERATION, message)

    donated, aliases = stablehlo.donations(main)
    if donated and any(len(leaves(each)) != 1 for each in (*main.type.inputs, *main.type.results)):
        raise Refusal(ErrorCode.INVALID_MODULE, "A module that donates cannot take or return tuples.")
    name = attributes["sym_name"].value if "sym_name" in attributes else ""
    return Module(graph, name, donated, aliases)


def _without_resources(text: str) -> str:
    """Exporters from PyTorch keep constants at the end of the file, where the bindings cannot read them."""
    body, _, resources = text.partition("\n{-#\n")
    blobs = dict(re.findall(r'(\S+): "0x\w{8}(\w*)"', resources))  # Each starts with its alignment.
    return re.sub(
        r"dense_resource<([^>]+)>",
        lambda use: f'dense<"0x{blobs[use[1]]}">' if use[1] in blobs else use[0],
        body,
    )


def _entry(functions: dict[str, Any]) -> Any:
    if "main" in functions:
        return functions["main"]
    public = [op for op in functions.values() if str(op.attributes.get("sym_visibility")) != '"private"']
    if len(public) != 1:
        message = (
            f"The module has {len(public)} public functions, and none is @main. Name the one to run @main."
        )
        raise Refusal(ErrorCode.INVALID_MODULE, message)
    return public[0]
