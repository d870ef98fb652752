import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tosa_core

NAME = '../a "b"??/*/\\é'
# It computes the first output for itself, and checks the others against literals.
PROGRAM = r"""
#include <string.h>
#include "vectors.h"
int main(void) {
    int8_t y[INPUT_0_A_B_SIZE];
    for (int i = 0; i < INPUT_0_A_B_SIZE; i++) y[i] = (int8_t)~input_0_a_b[i];
    return tosa_outputs[0].bytes != sizeof y || memcmp(y, tosa_outputs[0].data, sizeof y) || TOSA_LAYER_COUNT != 5
        || strcmp(tosa_inputs[0].name, "../a \"b\"?\?/*/\\\303\251") || output_1_wide[0] != -3
        || output_2_real[0] != 0.1f || !isnan(output_2_real[1]) || !signbit(output_2_real[1])
        || output_2_real[2] != -INFINITY || output_3_half[0] != 0x3dcd;
}
"""
BENCH = """
module bench;
  reg signed [7:0] x [0:3], y [0:3];
  reg signed [47:0] wide [0:0];
  initial begin
    $readmemh("input_0_a_b.hex", x); $readmemh("output_0_y.hex", y); $readmemh("output_1_wide.hex", wide);
    $display("%0d %0d %0d %0d", x[0], y[0], y[3], wide[0]);
  end
endmodule
"""


@pytest.fixture
def written(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = tosa_core.Builder()
    y = b.bitwise_not(b.input(NAME, "int8", (2, 2)), name="y")
    wide = b.matmul(b.input("w", "int16", (1, 1, 1)), np.int16([[[3]]]), name="wide")
    real = b.identity(b.identity(b.input("f", "fp32", (3,)), name="inner"), name="real")
    tosa_core.save(b.build(y, wide, real, b.cast(real, "bf16", name="half")), "model.tosa")
    inputs = {NAME: [[-128, 0], [1, 127]], "w": [[[-1]]], "f": np.float32([0.1, -np.nan, -np.inf])}
    np.savez("inputs.npz", **inputs)

    def write(encoding):
        done = cli("vectors", "model.tosa", "-i", "inputs.npz", "--format", encoding, "--layers", "-o", "out")
        assert done.code == 0, done.err
        return json.loads(Path("out/manifest.json").read_text())

    return write


def test_a_c_program_checks_its_own_answer(written):
    compiler = shutil.which("cc") or pytest.skip("there is no C compiler")
    written("c")
    Path("main.c").write_text(PROGRAM)
    subprocess.run([compiler, "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Iout", "main.c"], check=True)
    assert subprocess.run(["./a.out"]).returncode == 0


def test_icarus_verilog_reads_the_hex_without_a_warning(written):
    compiler = shutil.which("iverilog") or pytest.skip("Icarus Verilog is not installed")
    written("hex")
    Path("bench.v").write_text(BENCH)
    subprocess.run([compiler, "-g2012", "-o", "out/bench", "bench.v"], check=True)
    assert subprocess.check_output(["vvp", "bench"], cwd="out", text=True) == "-128 127 -128 -3\n"


def test_raw_files_are_inputs_for_run_and_a_dump_for_diff(written, cli):
    manifest = written("bin")
    assert Path("out/output_1_wide.bin").read_bytes() == (-3).to_bytes(8, "little", signed=True)
    assert [each["exact"] for each in manifest["outputs"]] == [True, True, True, False]
    inputs = [word for each in manifest["inputs"] for word in ("-i", f"{each['name']}=out/{each['file']}")]
    assert "y: int8[2, 2] = 127 -1 -2 -128" in cli("run", "model.tosa", *inputs).out
    done = cli("diff", "model.tosa", *inputs, "--against", "out", "--map", "out/map.json")
    assert (done.code, "8 tensors compared, 8 right" in done.out) == (0, True), done.err
    assert "match no tensor" not in done.out
    short = cli("run", "model.tosa", "-i", "f=out/input_1_w.bin", "--random-inputs")
    assert "has 2 bytes, and input 'f' fp32[3] needs 12" in short.err


def test_run_saves_the_inputs_that_it_made_up(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b = tosa_core.Builder()
    tosa_core.save(b.build(b.abs(b.input("x", "bf16", (-1, 2)))), "model.tosa")
    made_up = cli("run", "model.tosa", "--random-inputs", "--shape", "x=3,2", "--save-inputs", "saved.npz")
    np.load("saved.npz")["x"].tofile("x.bin")
    for file in ("saved.npz", "x.bin"):
        again = cli("run", "model.tosa", "-i", file)
        assert (again.code, again.out, again.err) == (0, made_up.out, "")


def test_a_folder_of_kept_cases_becomes_a_folder_for_each(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("fuzz", "-b", "numpy", "--count", 12, "--keep", "kept")
    assert cli("vectors", "kept", "-o", "out").code == 0
    names = [case["name"] for case in json.loads(Path("out/manifest.json").read_text())["cases"]]
    assert names == [f"seed-{seed}" for seed in range(12)]
    for name in names:
        case = f"kept/{name}.tosa", "-i", f"kept/{name}.npz"
        assert cli("diff", *case, "--against", f"out/{name}", "--map", f"out/{name}/map.json").code == 0
