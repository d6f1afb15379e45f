"""Lists the public names, one a line: Python's names and signatures, the commands' flags, and JSON keys.

Once a name is ready to be kept for good, this adds it to the list that the tests hold the code to:

    PYTHONPATH=build/release/python python tests/python/public_names.py build/release/ferrule
"""

import ast
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

import ferrule
import small_models as models

FIXTURES = Path(__file__).parents[1] / "fixtures"
PINNED = FIXTURES / "public_names.txt"


def parameters(name, function):
    """A parameter that may be left out is an addition. One more that must be given is a change."""
    arguments = function.args
    positional = [given.arg for given in arguments.posonlyargs + arguments.args if given.arg != "self"]
    defaults = dict(zip(positional[::-1], arguments.defaults[::-1], strict=False))
    defaults |= {
        given.arg: value for given, value in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    }
    required = [key for key in dict.fromkeys([*positional, *defaults]) if not defaults.get(key)]
    yield f"{name}({', '.join(required)})"
    for key, value in defaults.items():
        if value:
            place = f" at {positional.index(key)}" if key in positional else ""
            yield f"{name} takes {key}={ast.unparse(value)}{place}"
    if arguments.kwarg:
        yield f"{name} takes more keywords"


def members(name, node, definitions):
    if isinstance(node, ast.FunctionDef) and not any(
        "property" in ast.unparse(d) for d in node.decorator_list
    ):
        yield from parameters(name, node)
        return
    yield name
    if not isinstance(node, ast.ClassDef):
        return
    for base in map(ast.unparse, node.bases):
        yield from (
            members(name, definitions[base], definitions) if base in definitions else [f"{name} is a {base}"]
        )
    for member in node.body:
        own = member.target.id if isinstance(member, ast.AnnAssign) else getattr(member, "name", "_")
        if not own.startswith("_") or own == "_repr_html_":
            yield from members(f"{name}.{own}", member, definitions)


def python_names():
    """From the source, so that the modules for PyTorch and Ray count where those are not installed."""
    package = Path(ferrule.__file__).parent
    trees = {path: ast.parse(path.read_text()) for path in [*package.glob("*.pyi"), *package.glob("*.py")]}
    defined = {
        path: {node.name: node for node in tree.body if hasattr(node, "name")} for path, tree in trees.items()
    }
    for path, tree in trees.items():
        module = "ferrule" if path.stem == "__init__" else f"ferrule.{path.stem}"
        homes = dict.fromkeys(defined[path], path)
        for node in tree.body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ferrule."):
                [home] = package.glob(node.module.removeprefix("ferrule.") + ".py*")
                homes |= {alias.name: home for alias in node.names}
        listed = [
            n for n in tree.body if isinstance(n, ast.Assign) and ast.unparse(n.targets[0]) == "__all__"
        ]
        for name in ast.literal_eval(listed[0].value) if listed else ():
            definitions = defined[homes[name]]
            yield from members(f"{module}.{name}", definitions[name], definitions)


def output_of(program, *arguments):
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, check=True).stdout


def flag_names(program):
    overview, commands = output_of(program, "--help").split("Subcommands:")
    pages = {"ferrule": overview}
    for command in re.findall(r"^  (\w+)", commands, re.MULTILINE):
        pages[f"ferrule {command}"] = output_of(program, command, "--help")
    for command, page in pages.items():
        yield command
        if command == "ferrule trtexec":
            flags = re.findall(r"(?<=[ |])--\w+", page.partition("===")[2])
        else:
            flags = ",".join(re.findall(r"^  (-[-\w,]+)", page, re.MULTILINE)).split(",")
        yield from (f"{command} {flag}" for flag in flags)


def keys(path, value):
    if isinstance(value, list):
        for element in value:
            yield from keys(f"{path}[]", element)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from keys(f"{path}.{key}", inner)


def json_names(program, folder):
    model, profile = folder / "model.onnx", FIXTURES / "format_1.ferrule"
    onnx.save(models.convolution(), model)
    brief = ["--device", "cpu", "--warmup", 0, "--iterations", 3, "--json", "-"]
    with_findings = FIXTURES / "profiles/nsys_stats.txt"
    commands = [
        ["bench", model, *brief],
        ["bench", model, "--sweep", "--batches", "1,2", *brief],
        ["inspect", model, "--device", "cpu", "--json", "-"],
        ["inspect", FIXTURES / "format_1_super_kernel.engine", "--json", "-"],
        ["report", profile, "--format", "json"],
        ["report", with_findings, "--format", "json"],
        ["compare", profile, with_findings, "--format", "json"],
    ]
    for arguments in commands:
        yield from keys(arguments[0], json.loads(output_of(program, *arguments)))
    exports = {name: folder / name for name in ("Times", "Profile", "LayerInfo", "Output")}
    flags = [
        "--device=cpu",
        "--warmUp=0",
        "--duration=0",
        "--separateProfileRun",
        "--profilingVerbosity=detailed",
    ]
    output_of(
        program, "trtexec", f"--onnx={model}", *flags, *(f"--export{k}={v}" for k, v in exports.items())
    )
    for name, path in exports.items():
        yield from keys(f"export{name}", json.loads(path.read_text()))


def public_names(program, folder):
    sources = {"python": python_names(), "flag": flag_names(program), "json": json_names(program, folder)}
    return {f"{kind} {name}" for kind, names in sources.items() for name in names}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        every = public_names(sys.argv[1], Path(scratch)) | set(PINNED.read_text().splitlines())
    PINNED.write_text("".join(f"{name}\n" for name in sorted(every)))
