"""The Python reference, rendered from the public names and the classes that they return.

Signatures are read from the source code, not from runtime objects, so that the page does not
depend on how a library prints its types.
"""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import medkco
from medkco.curriculum import representativeness
from reference.docstrings import parse_docstring, parse_entries, render_sections
from reference.markdown import format_code_block, format_heading_link, format_table

# The public members of classes that also have internal ones. For every other class, the page
# lists the constructor and all fields.
_PUBLIC_MEMBERS = {
    "Model": ("embed_images", "embed_texts", "classify", "logits"),
    "Classifier": ("classes", "classify", "logits", "compute_probabilities"),
    "Captioner": ("generate",),
    "ImageIndex": ("search",),
    "Pack": ("labels", "find"),
    "Plan": ("steps",),
}
_RANKING_FUNCTIONS = ("nearest_labels", "typicality", "description_stages")
_MAX_SIGNATURE_LENGTH = 100

_INTRODUCTION = """\
This page lists the public API. All other modules, classes and methods are internal and can change
in any release.

| Type alias | Meaning |
|---|---|
| `StrPath` | A string or a path object. |
| `ManifestSource` | The path of a [manifest](../manifests.md), or a pandas DataFrame. |
| `ImageInput` | The path of an image file, a PIL image, an array or a tensor. |
| `ImageSources` | An `ImageInput`, a directory or a `ManifestSource`, or an iterable of them. |
| `Where` | One or more [conditions](../manifests.md#selecting-rows) on manifest rows. |
| `Unit` | `"image"` or `"study"`. |"""


def render_python_page() -> Iterator[str]:
    """Yield the Markdown blocks of the Python reference."""
    exports = {f"medkco.{name}": getattr(medkco, name) for name in sorted(medkco.__all__)}
    result_classes = _find_result_classes(list(exports.values()))
    sections = {
        "Functions": {name: value for name, value in exports.items() if inspect.isfunction(value)},
        "Classes": {name: value for name, value in exports.items() if inspect.isclass(value)},
        "Result classes": {result_class.__name__: result_class for result_class in result_classes},
        "Caption ranking": {name: getattr(representativeness, name) for name in _RANKING_FUNCTIONS},
    }
    section_notes = {
        "Result classes": "The functions above return these. `medkco` does not export them.",
        "Caption ranking": f"Import these from `{representativeness.__name__}`.",
    }
    yield "# Python reference"
    yield _INTRODUCTION
    for title, members in sections.items():
        yield f"## {title}"
        yield section_notes.get(title, "")
        yield ", ".join(map(format_heading_link, members))
        for name, value in members.items():
            yield f"### {name}"
            yield from _render_class(value) if inspect.isclass(value) else _render_function(value)


def _parse_definition(value: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _get_namespace(value: Any) -> dict[str, Any]:
    return vars(sys.modules[value.__module__])


def _is_medkco_class(value: Any) -> bool:
    return inspect.isclass(value) and value.__module__.startswith("medkco.")


def _iterate_fields(cls: type) -> Iterator[tuple[type, ast.AnnAssign]]:
    """Yield each public annotated attribute of `cls`, with the class that declares it."""
    for declaring_object in filter(_is_medkco_class, cls.__mro__):
        for node in _parse_definition(declaring_object).body:
            if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
                yield declaring_object, node


def _iterate_referenced_classes(value: Any) -> Iterator[type]:
    """Yield the medkco classes in a function's return type or in a class's field types."""
    if inspect.isfunction(value):
        annotations = [(value, _parse_definition(value).returns)]
    elif value.__name__ in _PUBLIC_MEMBERS:
        annotations = []
    else:
        annotations = [
            (declaring_object, field.annotation)
            for declaring_object, field in _iterate_fields(value)
        ]
    for declaring_object, annotation in annotations:
        names = [node.id for node in ast.walk(annotation) if isinstance(node, ast.Name)]
        yield from filter(_is_medkco_class, map(_get_namespace(declaring_object).get, names))


def _find_result_classes(exports: list[Any]) -> list[type]:
    result_classes, unvisited_definitions = set(), list(exports)
    while unvisited_definitions:
        for cls in _iterate_referenced_classes(unvisited_definitions.pop()):
            if cls not in result_classes and cls not in exports:
                result_classes.add(cls)
                unvisited_definitions.append(cls)
    return sorted(result_classes, key=lambda cls: cls.__name__)


def _format_default(default: ast.expr | None, namespace: dict[str, Any]) -> str:
    """Return " = VALUE", or "" if `default` is None. A constant's name becomes its value."""
    if default is None:
        return ""
    if isinstance(default, ast.Name):
        return f" = {namespace[default.id]!r}"
    return f" = {ast.unparse(default)}"


def _format_signature(name: str, definition: ast.FunctionDef, namespace: dict[str, Any]) -> str:
    def format_parameter(argument: ast.arg, default: ast.expr | None) -> str:
        return ast.unparse(argument) + _format_default(default, namespace)

    arguments = definition.args
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    parameters = list(map(format_parameter, arguments.args, defaults))
    if arguments.vararg or arguments.kwonlyargs:
        parameters.append("*" + (ast.unparse(arguments.vararg) if arguments.vararg else ""))
    parameters += map(format_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        parameters.append(f"**{ast.unparse(arguments.kwarg)}")
    parameters = [parameter for parameter in parameters if parameter != "self"]
    suffix = "" if definition.name == "__init__" else f" -> {ast.unparse(definition.returns)}"
    signature = f"{name}({', '.join(parameters)}){suffix}"
    if len(signature) > _MAX_SIGNATURE_LENGTH:
        parameter_lines = "".join(f"    {parameter},\n" for parameter in parameters)
        signature = f"{name}(\n{parameter_lines}){suffix}"
    return format_code_block(signature, "python")


def _render_function(function: Callable[..., Any], name: str | None = None) -> Iterator[str]:
    definition = _parse_definition(function)
    docstring = parse_docstring(ast.get_docstring(definition) or "")
    yield _format_signature(name or definition.name, definition, _get_namespace(function))
    yield docstring.description
    yield from render_sections(docstring)


def _render_class(cls: type) -> Iterator[str]:
    definition = _parse_definition(cls)
    docstring = parse_docstring(ast.get_docstring(definition) or "")
    yield docstring.description
    if any(getattr(node, "name", None) == "__init__" for node in definition.body):
        yield from _render_function(cls.__init__, cls.__name__)
    yield from render_sections(docstring)
    yield _format_fields(cls)
    for name in _PUBLIC_MEMBERS.get(cls.__name__, ()):
        member = getattr(cls, name, None)
        if inspect.isfunction(member):
            yield f"#### {cls.__name__}.{name}"
            yield from _render_function(member)
        elif isinstance(member, property):
            yield f"#### {cls.__name__}.{name}"
            yield f"Property of type `{ast.unparse(_parse_definition(member.fget).returns)}`."
            yield member.__doc__ or ""


def _format_fields(cls: type) -> str:
    descriptions = {}
    for declaring_object in filter(_is_medkco_class, reversed(cls.__mro__)):
        docstring = parse_docstring(ast.get_docstring(_parse_definition(declaring_object)) or "")
        descriptions |= parse_entries(docstring.sections.get("Attributes", ""))
    # Defaults matter only for the classes that callers construct.
    is_exported = cls.__name__ in medkco.__all__
    type_names_by_field = {
        field.target.id: ast.unparse(field.annotation)
        + _format_default(field.value if is_exported else None, _get_namespace(declaring_object))
        for declaring_object, field in _iterate_fields(cls)
    }
    public_names = _PUBLIC_MEMBERS.get(cls.__name__, type_names_by_field)
    rows = [
        (f"`{name}`", f"`{type_name}`", descriptions.get(name, ""))
        for name, type_name in type_names_by_field.items()
        if name in public_names
    ]
    return format_table(["Field", "Type", "Description"], rows) if rows else ""
