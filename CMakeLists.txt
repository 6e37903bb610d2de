cmake_minimum_required(VERSION 3.20)
project(Despina VERSION 0.1.0 LANGUAGES CXX)

option(DESPINA_PYTHON "Build the Python extension" OFF)
option(DESPINA_TESTS "Build the C++ tests" OFF)
set(DESPINA_LLVM_FOLDER "" CACHE PATH "A folder to look for libLLVM in first, at run time")

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(CMAKE_BUILD_TYPE STREQUAL "Release")
  # Where the tree lies must leave no trace in the binaries.
  add_compile_options("-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=")
  # Only the loops that evaluate kernels repay the time that -O3 takes.
  add_compile_options(-O2)
  file(GLOB_RECURSE evaluators src/check/*.cpp src/ir/evaluate*.cpp)
  set_source_files_properties(${evaluators} PROPERTIES COMPILE_OPTIONS -O3)
  if(SKBUILD)
    include(cmake/small_wheel.cmake)
  endif()
endif()

find_package(Threads REQUIRED)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/python/[^/]*$")
add_library(despina STATIC ${library_sources})
add_library(Despina::despina ALIAS despina)
target_compile_features(despina PUBLIC cxx_std_20)
target_include_directories(despina PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}/src>")
# The interpreter must round every operation as written, so the host compiler may not fuse any.
target_compile_options(despina PRIVATE -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
target_link_libraries(despina PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
# The disk cache tells one build from another by this.
target_link_options(despina INTERFACE LINKER:--build-id)

# Most of a clean build would otherwise go to reading the same headers. Compiler caches do better
# without.
if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
  target_precompile_headers(despina PRIVATE <algorithm> <array> <bit> <cmath> <functional> <map>
    <memory> <optional> <set> <span> <string> <unordered_map> <unordered_set> <vector>)
endif()

# Neighbouring files instantiate the same templates, so compiling several as one saves a third of
# the time. File-local names must therefore differ within a namespace.
function(compile_in_batches target)
  if(NOT DEFINED CMAKE_UNITY_BUILD)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
  endif()
endfunction()
compile_in_batches(despina)
# Each of these has a Kernel or a Program of its own.
file(GLOB entry_points src/check/*.cpp src/emit/*.cpp src/backend/cpu/kernel.cpp)
set_source_files_properties(${entry_points} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(DESPINA_LLVM_FOLDER)
  set_source_files_properties(src/toolchain/find_llvm.cpp PROPERTIES
    COMPILE_DEFINITIONS "DESPINA_LLVM_FOLDER=\"${DESPINA_LLVM_FOLDER}\"")
endif()

include(cmake/install.cmake)

if(DESPINA_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
               ${SKBUILD_SABI_COMPONENT})
  execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(nanobind CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS src/python/*.cpp)
  if(SKBUILD_SABI_COMPONENT)
    set(abi STABLE_ABI)
  endif()
  # In a domain of its own, it shares no C++ object with an extension that has another libstdc++.
  nanobind_add_module(_native ${abi} NB_STATIC NOMINSIZE NB_DOMAIN despina ${binding_sources})
  compile_in_batches(_native)
  target_link_libraries(_native PRIVATE despina)
  target_link_options(_native PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/native.map")
  if(SKBUILD)
    install(TARGETS _native LIBRARY DESTINATION despina COMPONENT python)
  else()
    set_target_properties(_native PROPERTIES
                          LIBRARY_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}/python/despina")
  endif()
endif()

if(DESPINA_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*_test.cpp)
  add_executable(despina_tests ${test_sources})
  target_link_libraries(despina_tests PRIVATE despina GTest::gtest_main)
  add_test(NAME despina_tests COMMAND despina_tests)
endif()
