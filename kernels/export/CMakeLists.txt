# Made by `autotune export`. Build it alone, or take it in with add_subdirectory and link model_static or model_shared.
cmake_minimum_required(VERSION 3.14)
project(model_library C)

# The compiler is asked, since a cross build may name nothing else.
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" AUTOTUNE_IS_x86_64)
check_symbol_exists(__aarch64__ "" AUTOTUNE_IS_aarch64)
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

add_library(model_objects OBJECT src/library.c)
set_target_properties(model_objects PROPERTIES C_STANDARD 11 C_EXTENSIONS ON C_VISIBILITY_PRESET hidden
                                               POSITION_INDEPENDENT_CODE ON)
target_compile_options(model_objects PRIVATE -O2)

# Kernels get the options that they were tuned with, whatever the type of the build. Only they get wider instructions,
# and they are called only on a processor that has them.
function(model_kernels)
  cmake_parse_arguments(KERNELS "" "" "FILES;OPTIONS" ${ARGN})
  target_sources(model_objects PRIVATE ${KERNELS_FILES})
  set_source_files_properties(${KERNELS_FILES} PROPERTIES COMPILE_OPTIONS "${KERNELS_OPTIONS}")
endfunction()
include(src/kernels.cmake)

add_library(model_static STATIC $<TARGET_OBJECTS:model_objects>)
add_library(model_shared SHARED $<TARGET_OBJECTS:model_objects>)
foreach(library model_static model_shared)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME @NAME@)
  target_include_directories(${library} INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
endforeach()

# Android has pages of up to 16 KB, and NDKs before r28 align for 4. Linux on Arm aligns for 64 by itself.
if(ANDROID OR (CMAKE_SYSTEM_NAME STREQUAL "Linux" AND AUTOTUNE_IS_x86_64))
  target_link_options(model_shared PRIVATE "LINKER:-z,max-page-size=16384")
endif()
if(ANDROID)
  target_link_options(model_static INTERFACE "LINKER:-z,max-page-size=16384")
endif()

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  add_executable(example example.c)
  target_link_libraries(example PRIVATE model_static)
  if(NOT CMAKE_BINARY_DIR STREQUAL CMAKE_SOURCE_DIR)
    file(CREATE_LINK "${CMAKE_SOURCE_DIR}/model.weights" "${CMAKE_BINARY_DIR}/model.weights" SYMBOLIC COPY_ON_ERROR)
  endif()
endif()
