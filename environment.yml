# The tools and libraries for a build without apt or root:
#   conda env create --file environment.yml && conda activate spool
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
  - yaml-cpp
  - doctest
  - libutf8proc
  - libsentencepiece
  - libjpeg-turbo
  - libwebp-base
  - libzip
  - libcurl
  - openssl
  - openmpi
  - mlpack >=4.6 # only for its copy of stb_image, which conda-forge does not offer alone
