# Builds against an installed cleat:  cmake -B build -Dcleat_ROOT=PREFIX && cmake --build build
# Or fetches one, and builds that too:  cmake -B build -DCLEAT_GIT=URL && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(cleat_examples LANGUAGES CXX)

if(CLEAT_GIT)
  include(FetchContent)
  FetchContent_Declare(cleat GIT_REPOSITORY ${CLEAT_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(cleat)
elseif(NOT TARGET cleat::cleat)
  find_package(cleat REQUIRED)
endif()

add_executable(tensors tensors.cc)
target_link_libraries(tensors PRIVATE cleat::cleat)

add_executable(own_trainer own_trainer.cc)
target_link_libraries(own_trainer PRIVATE cleat::nn)

add_executable(mlp mlp.cc)
target_link_libraries(mlp PRIVATE cleat::nn)

add_executable(singa_blocks singa_blocks.cc)
target_link_libraries(singa_blocks PRIVATE cleat::singa)

add_executable(own_kernel own_kernel.cc)
target_link_libraries(own_kernel PRIVATE cleat::cleat)

find_package(OpenCL REQUIRED)
add_executable(own_queue own_queue.cc)
target_link_libraries(own_queue PRIVATE cleat::cleat OpenCL::OpenCL)
