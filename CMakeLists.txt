cmake_minimum_required(VERSION 3.25)
project(Ferrule VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

option(FERRULE_TESTS "Build the tests" ON)

include(cmake/dependencies.cmake)
include(cmake/folders.cmake)

# Each folder, and the folders and libraries that it may use.
ferrule_folder(support fmt::fmt Threads::Threads)
ferrule_folder(expr support)
ferrule_folder(schedule expr)
ferrule_folder(ir schedule)
ferrule_folder(reference ir)
ferrule_folder(onnx ir reference)
ferrule_folder(passes ir reference)
ferrule_folder(cpu ir hwy::hwy)
ferrule_folder(driver support cuda_headers ${CMAKE_DL_LIBS})
ferrule_folder(runtime schedule driver)
ferrule_embedded_kernels()
ferrule_folder(cuda ir kernels runtime)

# The CPU kernels are optimised in every preset. A source with options of its own also stays out of a unity
# build, which simd.cpp needs: it includes itself once for each instruction set.
target_compile_options(ferrule_cpu PRIVATE -O2)
set_source_files_properties(src/cpu/lanes.cpp src/cpu/row_copy.cpp src/cpu/simd.cpp PROPERTIES COMPILE_OPTIONS -O3)

if(FERRULE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
