cmake_minimum_required(VERSION 3.18)
project(gemm_tuned LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -ftree-vectorize)
set(generated "${CMAKE_BINARY_DIR}/generated")
include_directories(csrc "${generated}")

include(CheckCXXCompilerFlag)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED)

# Every source under csrc is built, at any depth. The hook is left for the user's machine, and the
# instruction families and the bindings have flags of their own.
file(GLOB_RECURSE sources RELATIVE "${CMAKE_SOURCE_DIR}" CONFIGURE_DEPENDS csrc/*.cpp)
list(FILTER sources EXCLUDE REGEX "^csrc/(hook|simd/families)/")
set(bindings ${sources})
list(FILTER bindings INCLUDE REGEX "^csrc/bindings/")
list(FILTER sources EXCLUDE REGEX "^csrc/bindings/")

add_library(core OBJECT ${sources})
target_link_libraries(core PUBLIC OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

# Optimising pybind11's templates fully is not worth its time. This slows no other code: the linker
# keeps the first copy of an inline function, and CMake lists `core` before the module's own objects.
pybind11_add_module(_native NO_EXTRAS ${bindings})
target_compile_options(_native PRIVATE -Og -fno-tree-vectorize)
target_link_libraries(_native PRIVATE core)

# Each instruction family is compiled by itself, and one is chosen at run time.
set(family_flags -ffp-contract=fast -fno-tree-vectorize)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # On unrolled tiles these analyses take a third of the time to compile, and make nothing faster.
  list(APPEND family_flags -fno-tree-pre -fno-tree-vrp -fno-gcse
    -Wno-uninitialized -Wno-maybe-uninitialized
    --param=sccvn-max-alias-queries-per-access=50 --param=dse-max-alias-queries-per-store=16)
endif()
set(family_list "${CMAKE_SOURCE_DIR}/csrc/simd/families/families.txt")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${family_list}")
file(STRINGS "${family_list}" family_lines REGEX "^[a-z]")
foreach(line IN LISTS family_lines)
  separate_arguments(flags UNIX_COMMAND "${line}")
  list(POP_FRONT flags name architecture)
  if(architecture STREQUAL "any" OR architecture STREQUAL CMAKE_SYSTEM_PROCESSOR)
    list(JOIN flags " " all_flags)
    check_cxx_compiler_flag("${all_flags}" can_build_${name})
  endif()
  if(can_build_${name})
    add_library(family_${name} OBJECT csrc/simd/families/${name}.cpp)
    target_compile_options(family_${name} PRIVATE ${family_flags} ${flags})
    target_link_libraries(_native PRIVATE family_${name})
    string(APPEND families " each(${name})")
  endif()
endforeach()
file(CONFIGURE OUTPUT "${generated}/families.h" CONTENT "#define GT_FAMILIES(each)${families}\n")

# Results are stored under these digests, so other kernels, or another compiler's, never inherit them.
function(digest_of_files result digests)
  foreach(path IN LISTS ARGN)
    file(SHA256 "${path}" digest)
    string(APPEND digests " ${digest}")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  string(SHA256 version "${digests}")
  string(SUBSTRING "${version}" 0 12 version)
  set(${result} "${version}" PARENT_SCOPE)
endfunction()
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS csrc/common/* csrc/simd/* csrc/ops/*)
file(GLOB_RECURSE gpu_files CONFIGURE_DEPENDS csrc/cuda/*)
digest_of_files(kernels_version "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
  ${kernel_files})
digest_of_files(gpu_kernels_version "" ${gpu_files})
file(CONFIGURE OUTPUT "${generated}/version.h" CONTENT [[
#define GT_KERNELS_VERSION "${kernels_version}"
#define GT_GPU_KERNELS_VERSION "${gpu_kernels_version}"
]])

install(TARGETS _native DESTINATION tuned)
# The hook is compiled on the user's machine, against their torch.
install(DIRECTORY csrc/hook DESTINATION tuned/_data/csrc)
install(DIRECTORY csrc/common csrc/simd csrc/ops csrc/routing DESTINATION tuned/_data/csrc
  FILES_MATCHING REGEX "/(types|problem|view|call|weights|api)\\.h$")
# Unless `make dist` names one that is built already.
if(DEFINED ENV{GEMM_TUNED_DIST_HOOK})
  string(REGEX REPLACE "\\.so$" ".probe" probe_record "$ENV{GEMM_TUNED_DIST_HOOK}")
  install(PROGRAMS "$ENV{GEMM_TUNED_DIST_HOOK}" DESTINATION tuned/_data)
  install(FILES "${probe_record}" DESTINATION tuned/_data OPTIONAL)
endif()
# Our own GPU code is compiled there too, for their GPU.
install(DIRECTORY csrc/cuda/device DESTINATION tuned/_data/gpu)
install(DIRECTORY systemd DESTINATION tuned/_data)
# These give GEMM_TUNED_ENABLE its effect.
install(FILES tuned/hook/startup/gemm-tuned.pth tuned/hook/startup/_gemm_tuned_startup.py
  DESTINATION .)
