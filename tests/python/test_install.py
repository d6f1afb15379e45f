"""`cmake --install` of the build folder. tools/check_packages.sh tries the packages themselves."""

import subprocess
from pathlib import Path

import onnx
import pytest

from small_models import convolution

PROJECT = Path(__file__).resolve().parents[2]


def printed_by(*command):
    return subprocess.check_output(command, text=True)


def test_an_installed_tree_can_be_moved_run_and_built_against(program, tmp_path):
    if not (program.parent / "libferrule.so").exists():
        pytest.skip("the C++ libraries are not built")
    printed_by("cmake", "--install", program.parent, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    model = tmp_path / "model.onnx"
    onnx.save(convolution(1), model)

    flags = f"--onnx={model}", "--device=cpu", "--duration=0", "--warmUp=0"
    assert "&&&& PASSED" in printed_by(prefix / "bin/ferrule-trtexec", *flags)
    assert (prefix / "lib/ferrule/libferrule_inject.so").is_file()
    assert "--keep-fp32" in (prefix / "share/bash-completion/completions/ferrule").read_text()

    user = tmp_path / "user"
    printed_by("cmake", "-S", PROJECT / "examples/cpp", "-B", user, f"-DCMAKE_PREFIX_PATH={prefix}")
    printed_by("cmake", "--build", user)
    engine = PROJECT / "tests/fixtures/format_1.engine"
    assert "has shape 1 2 and starts with 4" in printed_by(user / "run_model", engine)
    refusal = subprocess.run([user / "run_engine", model], capture_output=True, text=True, check=False)
    assert (refusal.returncode, "cannot build" in refusal.stderr) == (1, True)


def test_as_a_subdirectory_it_leaves_the_users_project_alone(tmp_path):
    lines = [
        "cmake_minimum_required(VERSION 3.25)",
        "project(User CXX)",
        f'add_subdirectory("{PROJECT}" ferrule)',
    ]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    settings = printed_by("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-L").splitlines()
    assert {"CMAKE_BUILD_TYPE:STRING=", "FERRULE_TESTS:BOOL=OFF"} <= set(settings)
