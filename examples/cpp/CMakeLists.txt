cmake_minimum_required(VERSION 3.25)
project(RunModel LANGUAGES CXX)

find_package(Ferrule REQUIRED)

add_executable(run_model run_model.cpp)
target_link_libraries(run_model PRIVATE Ferrule::ferrule)

# The same program without the compiler. It opens engines that were built for its GPU.
add_executable(run_engine run_model.cpp)
target_link_libraries(run_engine PRIVATE Ferrule::runtime)
