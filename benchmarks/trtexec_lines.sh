#!/usr/bin/env bash
# Runs six command lines from people's trtexec scripts on a GPU, unchanged but for the program's name, and checks what
# such scripts read from them. Lines that do not depend on each other run side by side, so the times mean little.
#
#   benchmarks/trtexec_lines.sh build/release FOLDER
#
# FOLDER gets the models, engines and logs. It needs Python with NumPy and ONNX, and exits with 1 if a check fails.
set -u
[ $# = 2 ] || { echo "usage: $0 BUILD FOLDER" >&2 && exit 2; }
repository=$(realpath "$(dirname "$0")/..")
PATH=$(realpath "$1"):$PATH
mkdir -p "$2" && cd "$2" || exit 1

python3 "$repository/tools/demo_model.py" dynamic.onnx || exit 1
python3 - <<'PYTHON' || exit 1
import numpy, onnx
model = onnx.load("dynamic.onnx")
for value in [*model.graph.input, *model.graph.output]:
    value.type.tensor_type.shape.dim[0].dim_value = 1
onnx.save(model, "resnet50.onnx")
numpy.random.default_rng(0).standard_normal((8, 3, 224, 224), numpy.float32).tofile("x.bin")
PYTHON

line() {
  local number=$1 start=$SECONDS
  shift
  ferrule-trtexec "$@" >"line$number.log" 2>&1
  echo "       line $number exited with $? after $((SECONDS - start)) s"
}

line 1 --onnx=resnet50.onnx --int8 --useCudaGraph --streams=3 --threads --useSpinWait --useManagedMemory --duration=30 --device=0 --memPoolSize=workspace:15360MiB --iterations=1000 &
{
  line 2 --onnx=resnet50.onnx --fp16 --streams=1 --useSpinWait --noDataTransfers=0 --saveEngine=resnet50.engine --skipInference
  line 3 --loadEngine=resnet50.engine --fp16 --streams=1 --useSpinWait --noDataTransfers=0 --iterations=1000
} &
{
  line 4 --onnx=dynamic.onnx --saveEngine=d.engine --timingCacheFile=d.cache --minShapes=input:1x3x224x224 --maxShapes=input:64x3x224x224 --optShapes=input:16x3x224x224
  line 6 --loadEngine=d.engine --shapes=input:8x3x224x224 --loadInputs=input:x.bin --dumpProfile --exportProfile=p.json --exportTimes=t.json --exportOutput=o.json
} &
line 5 --onnx=dynamic.onnx --saveEngine=demo.engine --skipInference --dumpLayerInfo --exportLayerInfo=layers.json --verbose &
wait

failures=0
expect() {
  local claim=$1
  shift
  if "$@" >check.log 2>&1; then
    echo "ok     $claim"
  else
    echo "FAILED $claim" && tail -n 5 check.log
    failures=$((failures + 1))
  fi
}

for number in 1 2 3 4 5 6; do expect "line $number passed" grep '^&&&& PASSED' "line$number.log"; done
for number in 1 3 4 6; do
  grep -E "Throughput|Selected Device" "line$number.log" | tee found.log
  found=$(grep -oE "Selected Device: |Throughput: [0-9]|Throughput" found.log | cut -d: -f1 | paste -sd,)
  expect "egrep finds its two lines in line $number" test "$found" = "Selected Device,Throughput"
done
for file in resnet50.engine d.engine d.cache demo.engine; do expect "$file is written" test -s $file; done
for file in p.json t.json layers.json line6.log; do expect "ferrule report reads $file" ferrule report $file; done
python3 -c 'import numpy; numpy.save("x.npy", numpy.fromfile("x.bin", "f4").reshape(8, 3, 224, 224))'
ferrule run dynamic.onnx --device cpu --input x.npy -o on_cpu 2>on_cpu.log
expect "o.json holds the CPU's result, within the 2e-2 of TF32" python3 -c '
import json, numpy
want = numpy.load("on_cpu/output_0.npy").ravel()
error = numpy.linalg.norm(json.load(open("o.json"))[0]["values"] - want) / numpy.linalg.norm(want)
assert error < 2e-2, error'
[ $failures = 0 ]
