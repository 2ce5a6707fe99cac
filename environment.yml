# The tools and libraries for a build without apt or root:
#   conda env create --file environment.yml && conda activate spool
# stb is not among them. Put stb_image.h and stb_image_write.h, from github.com/nothings/stb, in $CONDA_PREFIX/include.
name: spool
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler
  - cmake >=3.22
  - ninja
  - eigen 3.4.*
  - nlohmann_json
  - zlib
  - fmt >=9
  - cli11
  - yaml-cpp
  - doctest
  - libutf8proc
  - libsentencepiece
  - libjpeg-turbo
  - libcurl
  - openmpi
