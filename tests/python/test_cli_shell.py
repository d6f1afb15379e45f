"""What a shell's user meets: completion, the cache command and the terminal."""

import os
import pty
import re
import shutil
import subprocess

import onnx
import pytest

from small_models import convolution

# Each takes the line to complete as its first argument, and prints a completion a line.
COMPLETERS = {
    "bash": """
        source <(ferrule completion bash)
        compopt() { :; }
        read -ra COMP_WORDS <<<"${1//=/ = }"
        [[ $1 != *' ' ]] || COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _ferrule
        printf '%s\\n' "${COMPREPLY[@]}"
    """,
    "fish": "ferrule completion fish | source; complete -C $argv[1]",
    # zsh completes only in a terminal. Its matches are copied out as they are added.
    "zsh": """
        print -r >.zshrc 'autoload compinit; compinit -C; source <(ferrule completion zsh)
            compadd() {
                local -a all
                [[ ${@[1,(i)(-|--)]} == *-[OAD]\\ * ]] || builtin compadd -O all "$@"
                print -l -- $all >>found
                builtin compadd "$@"
            }
            finish() { zle complete-word; exit }
            unsetopt autolist; zle -N finish; bindkey "^I" finish'
        zmodload zsh/zpty
        zpty inner zsh -di
        zpty -w inner "$1"$'\\t'
        while zpty -r inner >/dev/null; do :; done
        cat found; rm found
    """,
}


@pytest.fixture(params=COMPLETERS)
def complete(request, program, tmp_path):
    shell = request.param
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    environment = os.environ | {"PATH": f"{program.parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}

    def run(line):
        command = [shell, "-c", COMPLETERS[shell], *([] if shell == "fish" else [shell]), line]
        printed = subprocess.check_output(command, text=True, env=environment, cwd=tmp_path, timeout=60)
        return {row.split("\t")[0].rstrip("=").split("=")[-1] for row in printed.splitlines() if row}

    return run


def test_completion_offers_commands_and_values(complete):
    assert complete("ferrule c") == {"check", "counters", "compare", "cache", "completion"}
    assert complete("ferrule bench m.onnx --precision ") == {"fp32", "tf32", "fp16", "bf16", "int8"}
    assert complete("ferrule run m.onnx --device ") == {"auto", "cpu", "cuda"}
    assert complete("ferrule report p --format=p") == {"perfetto"}
    assert complete("ferrule completion ") == {"bash", "zsh", "fish"}
    assert complete("ferrule trtexec --saveE") == {"--saveEngine"}


@pytest.mark.parametrize("command", ["bench", "counters", "compare", "cache"])
def test_completion_offers_every_flag_of_the_help(complete, cli, command):
    listed = re.findall(r"^ {2,14}(-[\w, -]*?)(?: [A-Z\d]|  |$)", cli(command, "--help").stdout, re.MULTILINE)
    assert complete(f"ferrule {command} --") == set(re.findall(r"--[\w-]+", " ".join(listed)))


def test_the_cache_is_shown_and_cleared(cli, tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "FERRULE_CACHE_SIZE": "1G"}
    del environment["FERRULE_CACHE_DIR"]
    folder = tmp_path / "ferrule"

    def shown(*words):
        return dict(row.split(None, 1) for row in cli("cache", *words, env=environment).stdout.splitlines())

    assert shown() == {"Folder": str(folder), "Holds": "0 B in 0 records", "Limit": "1.0 GiB"}
    onnx.save(convolution(1), tmp_path / "m.onnx")
    cli("build", "m.onnx", "-o", "e", "--target", "sm_80", "--effort", 0, cwd=tmp_path, env=environment)
    (folder / "notes.txt").write_text("mine")
    held = shown()["Holds"]
    assert not held.startswith("0 B")
    assert shown("--clear")["Removed"] == held
    assert {path.name for path in folder.iterdir()} == {"lock", "notes.txt"}


def test_the_cache_command_names_what_is_wrong(cli, program):
    assert "--cache-dir is empty" in cli("cache", "--clear", "--cache-dir", "", status=2).stderr
    assert "Not a directory" in cli("cache", "--cache-dir", program, status=1).stderr
    assert "'lots'" in cli("cache", env=os.environ | {"FERRULE_CACHE_SIZE": "lots"}, status=1).stderr


def test_a_terminal_gets_no_colour(program, tmp_path):
    onnx.save(convolution(1), tmp_path / "m.onnx")
    ours, theirs = pty.openpty()
    command = [program, "bench", "m.onnx", "--device", "cpu", "--iterations", "3", "--warmup", "0"]
    environment = os.environ | {"NO_COLOR": "1", "TERM": "xterm-256color"}
    subprocess.run(command, stdout=theirs, stderr=theirs, cwd=tmp_path, env=environment, check=True)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"Throughput" in shown
    assert not re.search(rb"\x1b\[[\d;]*m", shown)
