site_name: Shoal
site_dir: build/manual
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Learning:
      - tutorial.md
      - growing-a-reduction.md
      - coming-from.md
      - debugging.md
  - Reference:
      - language.md
      - cooperation.md
      - matrices.md
      - accuracy.md
      - arrays.md
      - devices.md
      - drivers.md
      - command-line.md
      - testing.md
  - The library:
      - library.md
      - sorting.md
      - moving-and-counting.md
      - random.md
      - inference.md
  - Speed:
      - performance.md
      - tuning.md
  - Beyond one process:
      - interop.md
      - dask.md
      - browser.md
  - Internals:
      - architecture.md
      - ir.md
      - backends.md
      - conformance.md
      - extending.md
