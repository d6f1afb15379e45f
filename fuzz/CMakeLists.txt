# Makes the libFuzzer program fuzz_NAME of NAME.cpp, which may use the given folders.
function(ferrule_fuzzer name)
  add_executable(fuzz_${name} ${name}.cpp)
  list(TRANSFORM ARGN PREPEND ferrule_)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_compile_options(fuzz_${name} PRIVATE ${FERRULE_WARNINGS})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

ferrule_fuzzer(engine runtime)
ferrule_fuzzer(numpy io)
ferrule_fuzzer(onnx onnx passes cpu)
target_sources(fuzz_onnx PRIVATE protobuf_mutator.cpp)
set_source_files_properties(protobuf_mutator.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
