# `make docs` builds this. The hook adds the home page, the changelog and the API reference.
site_name: fuselet
site_description: A JAX-style array library with its own fusion compiler for NVIDIA GPUs
use_directory_urls: false # So that site/index.html works without a server.
hooks: [tools/manual.py]
theme:
  name: readthedocs
  navigation_depth: 2
markdown_extensions:
  - toc:
      permalink: true
      toc_depth: 3
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/
nav:
  - Home: index.md
  - Start:
      - install.md
      - quick-start.md
      - porting.md
      - libraries.md
      - transforms.md
      - control-flow.md
      - linear-algebra.md
  - Models:
      - layers.md
      - training.md
      - attention.md
      - transformers.md
      - finetuning.md
      - mixed-precision.md
      - experts.md
  - Scale:
      - low-precision.md
      - memory.md
      - parallel.md
      - custom-kernels.md
  - Diagnose:
      - debugging.md
      - profiling.md
      - performance.md
      - limits.md
  - Inside:
      - architecture.md
      - runtime.md
      - contributing.md
  - Changelog: changelog.md
